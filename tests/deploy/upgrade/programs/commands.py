"""Runs each `sagaflow` command on its standard input, and prints their exit codes and what they printed.

It takes the place of a process for each command, which would spend most of its time on imports.
"""

import io
import json
import runpy
import sys
from contextlib import redirect_stdout

import shop  # noqa: F401 (It reports which sagaflow this is.)


def run(arguments):
    sys.argv, code = ["sagaflow", *arguments], 0
    with io.TextIOWrapper(io.BytesIO(), "utf-8") as output, redirect_stdout(output):
        try:
            runpy.run_module("sagaflow", run_name="__main__")
        except SystemExit as ending:
            code = ending.code or 0
        output.seek(0)
        return code, output.read()


print(json.dumps([run(arguments) for arguments in json.load(sys.stdin)]))
