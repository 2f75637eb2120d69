"""The programs that these tests need from the system."""

import os
import shutil
import subprocess

from tests.processes import ROOT, TIMEOUT


def find(name):
    path = shutil.which(name) or shutil.which(name, path=os.pathsep.join(["/usr/local/bin", "/usr/sbin"]))
    assert path, f"{name} is not installed. On Debian, .ci/tools installs it."
    return path


def run(name, *arguments, env=None):
    """What the program prints, if it succeeds."""
    done = subprocess.run([find(name), *arguments], cwd=ROOT, env=env, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
