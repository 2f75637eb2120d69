"""Type checkers accept correct use of the public API and find each planted mistake."""

import re
import subprocess
import sys
from pathlib import Path

CASES = Path(__file__).with_name("typing_cases.py")


def test_mypy_reports_exactly_the_planted_mistakes():
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(CASES)]
    output = subprocess.run(command, cwd=CASES.parents[2], capture_output=True, text=True)
    reported = {int(number) for number in re.findall(r"typing_cases\.py:(\d+): error", output.stdout)}
    planted = {number for number, line in enumerate(CASES.read_text().splitlines(), 1) if line.endswith("# wrong")}
    assert planted
    assert reported == planted, output.stdout + output.stderr
