"""The soaks of `make chaos` and `make chaos-rewind`, in small, on one node."""

import re
import subprocess
import sys

from tests.processes import ROOT


def run(module, folder, *options):
    command = [sys.executable, "-m", module, "--keep", folder, *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def soak(folder, *options):
    return run("chaos", folder, "--nodes", "1", "--untimed", *options)


def test_nothing_is_lost_doubled_or_stuck_through_every_kind_of_fault(tmp_path):
    done = soak(tmp_path, "--runs", "1000", "--faults", "16")
    assert (done.returncode, "16 faults" in done.stdout) == (0, True), done.stdout + done.stderr


def test_audit_finds_the_doubled_effects_of_broken_deduplication(tmp_path):
    done = soak(tmp_path, "--runs", "500", "--faults", "1", "--break-deduplication")
    # A plain order reserves once. The copy of its command may run at any later point in its story.
    doubled = re.search(r"\(place_order\w*\) is \w+, but its effects were: reserve .*reserve", done.stdout)
    assert (done.returncode, bool(doubled)) == (1, True), done.stdout + done.stderr


def test_records_agree_with_effects_after_a_failover_and_a_restore_that_lose_commits(tmp_path):
    done = run("chaos.rewind", tmp_path, "--seconds", "3")
    assert (done.returncode, done.stdout.count("changes of runs are lost")) == (0, 2), done.stdout + done.stderr
