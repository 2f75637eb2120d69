"""`dev --reload`: the app runs in a child process, which is replaced whenever a Python file changes."""

import logging
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

import watchfiles

from sagaflow.cli.common.exits import tell
from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.logs import get_logger
from sagaflow.process.child_process import Child, StartupStatus
from sagaflow.process.exit_codes import Exit
from sagaflow.process.shutdown import Shutdown

CLOSING = 3.0
"""Seconds to wait for the old process after its grace period, before it is killed and the new one starts."""


class Reloader:
    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str], grace: float, shutdown: Shutdown
    ) -> None:
        self._arguments = arguments
        self._variables = variables
        self._grace = grace
        self._child: Child | None = None
        self._stopping = False
        self._welcomed = False
        shutdown.on_request, shutdown.on_force = self._stop, self._kill

    def run(self) -> int:
        # Start the first child only once the folder is being watched, so that no saved change is missed.
        is_first_start = True
        try:
            for files in _changes(Path.cwd()):
                code = self._child.poll() if self._child else None
                if self._stopping:
                    break
                if self._child and code is not None:
                    if self._child.startup_status is StartupStatus.CANNOT_CONNECT:
                        return code  # The settings or the servers are at fault, so editing the code cannot help.
                    self._end_child()
                    tell("The app is not running. It starts again when a Python file is saved.")
                if files:
                    get_logger().info("reloading", files=[str(file) for file in files[:5]])
                    self._end_child()
                    _delete_bytecode(files)
                if files or is_first_start:
                    self._child = Child([*self._arguments, *["--no-welcome"] * self._welcomed], self._variables)
                    is_first_start = False
        finally:
            self._end_child()
        return Exit.OK

    def _end_child(self) -> None:
        """Stop the child and wait until it has exited, because it keeps the SQLite file locked until then."""
        if child := self._child:
            self._welcomed = self._welcomed or child.is_ready
            child.release()
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(self._grace + CLOSING)
            self._kill()
            child.process.wait()
            self._child = None

    def _stop(self) -> None:
        self._stopping = True

    def _kill(self) -> None:
        if child := self._child:
            child.process.kill()


def _changes(folder: Path) -> Iterator[list[Path]]:
    """Yield the list of changed Python files several times a second. The list is empty if nothing has changed."""
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    is_python = watchfiles.PythonFilter()
    try:
        # Filter the changes here. If `watch` filtered them, it would not yield at all while the database file is
        # being written to.
        for changes in watchfiles.watch(
            folder,
            watch_filter=None,
            debounce=300,
            rust_timeout=50,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            inside = [(change, Path(path).relative_to(folder)) for change, path in changes]
            yield sorted({file for change, file in inside if is_python(change, str(file))})
    except OSError as error:
        raise ConfigurationError(
            f"Cannot watch {folder} for changes: {error}. Set WATCHFILES_FORCE_POLLING=1, or leave out --reload."
        ) from None


def _delete_bytecode(files: Sequence[Path]) -> None:
    """Delete the cached bytecode of these files.

    Python validates its cache by the source's size and its modification time in whole seconds, so it would miss a
    quick edit that leaves the size unchanged.
    """
    for file in files:
        with suppress(OSError):
            Path(cache_from_source(file.absolute())).unlink()
