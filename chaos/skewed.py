"""`python -m chaos.skewed SECONDS ...` is `sagaflow ...` with a wall clock that is so many seconds ahead.

Only Python's `time` module is moved. SQLite's clock stays right, and with it the times in the gateway's trail.
"""

import runpy
import sys
import time

ahead, true_time = int(sys.argv.pop(1)), time.time_ns
time.time_ns = lambda: true_time() + ahead * 10**9
time.time = lambda: time.time_ns() / 10**9
runpy.run_module("sagaflow", run_name="__main__")
