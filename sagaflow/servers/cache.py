"""The cache folder in which the servers are installed. Several processes can safely install into it at once."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sagaflow.servers.errors import USE_YOUR_OWN, ServersUnavailable, last_lines


@dataclass(frozen=True)
class Package:
    title: str
    conda_name: str
    version_variable: str
    default_version: str

    def version(self) -> str:
        version = os.environ.get(self.version_variable) or self.default_version
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)*(\.\*)?", version):
            raise ServersUnavailable(
                f'{self.version_variable} is "{version}", which is not a version. '
                f'Set it to one such as "{self.default_version}", or unset it.'
            )
        return version.removesuffix(".*")


RABBITMQ = Package("RabbitMQ", "rabbitmq-server", "SAGAFLOW_RABBITMQ_VERSION", "4.2")
POSTGRES = Package("PostgreSQL", "postgresql", "SAGAFLOW_POSTGRES_VERSION", "18")


def cache_folder() -> Path:
    if chosen := os.environ.get("SAGAFLOW_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        # Under root, PostgreSQL runs as another user, who cannot enter root's home folder.
        return Path("/var/cache/sagaflow")
    default = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / default).resolve() / "sagaflow"


def install(package: Package, progress: Callable[[str], object]) -> Path:
    """Return the folder that holds `package`, downloading it unless it is there already."""
    cache, version = cache_folder(), package.version()
    prefix = cache / f"{package.conda_name}-{version}"
    try:
        claim(cache)
        if not (prefix / ".complete").exists():
            _download(prefix, package, version, progress)
    except OSError as error:
        raise ServersUnavailable(
            f"Cannot install {package.title} in {cache}: {error}.\n"
            "Set SAGAFLOW_CACHE_DIR to a folder that you can write to."
        ) from error
    return prefix


def claim(cache: Path) -> None:
    if not cache.exists():
        cache.mkdir(parents=True, exist_ok=True)
        cache.chmod(0o755)
    status = cache.stat()
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o002:
        raise ServersUnavailable(
            f"Another user can write to {cache}, so programs in it are not safe to run.\n"
            "Set SAGAFLOW_CACHE_DIR to a folder of your own."
        )


def _download(prefix: Path, package: Package, version: str, progress: Callable[[str], object]) -> None:
    import fcntl  # Imported here so that this module loads on Windows, where the launcher raises a clearer error.

    if importlib.util.find_spec("rattler") is None:
        raise ServersUnavailable(
            f'Installing {package.title} needs the "servers" extra, which is missing.\n'
            'Run `pip install ".[servers]"` in the sagaflow source folder.'
        )
    with Path(f"{prefix}.lock").open("a") as lock:
        progress(f"installing {package.title} {version} in {prefix} (first run only)")
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / ".complete").exists():
            return
        # The packages embed their own path, so they are installed in place and marked complete last.
        shutil.rmtree(prefix, ignore_errors=True)
        script = Path(__file__).with_name("download.py")
        result = subprocess.run(
            [sys.executable, "-P", script, f"{package.conda_name} {version}.*", prefix],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            umask=0o022,  # The user that runs PostgreSQL must be able to read files that root installs.
            pass_fds=[lock.fileno()],  # A download that outlives this process keeps the lock.
        )
        if result.returncode != 0:
            raise ServersUnavailable(
                f"Cannot install {package.title} {version} from conda-forge:\n"
                f"{last_lines(result.stderr, 5)}\n"
                f"Check the network and {package.version_variable}, or {USE_YOUR_OWN}."
            )
        (prefix / ".complete").touch()
