"""Installs the peers in the user's cache folder, on first use."""

import fcntl
import hashlib
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.rig import Command
from sagaflow.servers.cache import cache_folder, claim
from sagaflow.servers.errors import last_lines

CONSTRAINTS = Path(__file__).with_name("constraints.txt")
RESTATE_SERVER = "1.8.1"
SHARED = ("aiohttp", "asyncpg", "psycopg[binary]", "pydantic", "uvloop")
PACKAGES = {"Restate": ("restate-sdk", "granian"), "DBOS": ("dbos",), "Celery": ("celery",)}


def prepare(system: str) -> str:
    """Install what the system needs, and return its versions."""
    python()
    pins = dict(re.findall(r"^(\S+)==(\S+)", CONSTRAINTS.read_text(), re.MULTILINE))
    versions = [f"{package} {pins[package]}" for package in PACKAGES[system]]
    if system == "Restate":
        restate_server()
        versions.insert(0, f"restate-server {RESTATE_SERVER}")
    return ", ".join(versions)


def python() -> Path:
    digest = hashlib.sha256(CONSTRAINTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = cache_folder() / f"benchmark-peers-{digest}"
    program = folder / "bin/python"
    packages = [*SHARED, *(package for packages in PACKAGES.values() for package in packages)]
    pip: Command = [program, "-m", "pip", "install", "--disable-pip-version-check", "-c", CONSTRAINTS, *packages]
    _fill(folder, "the peers' Python packages", [sys.executable, "-m", "venv", folder], pip)
    return program


def restate_server() -> Path:
    # The platform's own package holds just the binary. The one that wraps it also reports each install.
    processor = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    package = f"@restatedev/restate-server-{sys.platform}-{processor}"
    folder = cache_folder() / f"benchmark-restate-{RESTATE_SERVER}"
    options = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier")
    _fill(folder, "the Restate server", ["npm", "install", "--prefix", folder, *options, f"{package}@{RESTATE_SERVER}"])
    return folder / "node_modules" / package / "bin/restate-server"


def _fill(folder: Path, what: str, *commands: Command) -> None:
    try:
        claim(folder.parent)
        with Path(f"{folder}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (folder / ".complete").exists():
                return
            print(f"installing {what} in {folder} (first run only)", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            for command in commands:
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
            (folder / ".complete").touch()
    except (OSError, subprocess.CalledProcessError) as error:
        cause = last_lines(error.stderr) if isinstance(error, subprocess.CalledProcessError) else error
        raise SystemExit(
            f"Cannot install {what} in {folder}:\n{cause}\n"
            "The peers need a network, and Restate needs npm. To go without them, add --only sagaflow."
        ) from error
