"""The two versions of sagaflow: the released commit, installed from git history, and the working tree."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.processes import ROOT

RELEASED_COMMIT = "987535a"


class Version(NamedTuple):
    name: str
    python: Path
    source: Path
    """The folder with its pyproject.toml and its examples."""
    home: Path
    """The folder that its processes must import sagaflow from."""
    python_path: str


WORKING_TREE = Version("new", Path(sys.executable), ROOT, ROOT / "sagaflow", str(ROOT))


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{done.args} failed:\n{done.stdout}{done.stderr}"


def install_released(folder):
    """Install the released commit, with the dependencies that it pinned, into an environment of its own."""
    found = subprocess.run(["git", "cat-file", "-e", f"{RELEASED_COMMIT}^{{commit}}"], cwd=ROOT, capture_output=True)
    assert found.returncode == 0, (
        f"The upgrade tests install the released commit {RELEASED_COMMIT} from git history, and it is not in {ROOT}. "
        "Run them in a full clone. In a shallow one, run `git fetch --unshallow` first."
    )
    archive, source, environment = folder / "source.tar", folder / "source", folder / "env"
    python = environment / "bin/python"
    source.mkdir()
    run("git", "archive", "--output", archive, RELEASED_COMMIT, cwd=ROOT)
    run("tar", "-xf", archive, cwd=source)
    # Borrowing this interpreter's pip is several seconds quicker than giving the environment its own.
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--quiet", "--no-compile", "-c", source / "constraints.txt", source, cwd=folder)
    return Version("released", python, source, environment, "")
