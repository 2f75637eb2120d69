"""Runs a sagaflow command as a child process that exits when its parent does.

The parent and the child share a socket pair. The child writes one byte to report whether it started, and shuts down
gracefully when the parent's end closes, which happens even if the parent is killed. The parent does not use a
signal for this: Ctrl-C already signals the whole process group, and a second signal would force the child to exit
at once.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum

from sagaflow.process.shutdown import Shutdown


class StartupStatus(Enum):
    READY = b"."
    CANNOT_CONNECT = b"!"
    """The start failed because of the settings, the servers or the SQLite file, and not because of the user's code."""


class ParentLink:
    """The child's end of the socket pair. It requests a shutdown when the parent's end closes."""

    def __init__(self, descriptor: int, shutdown: Shutdown) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        threading.Thread(target=self._watch, args=[shutdown], name="sagaflow-parent-link", daemon=True).start()

    def report(self, startup_status: StartupStatus) -> None:
        with suppress(OSError):
            self._socket.send(startup_status.value)

    def _watch(self, shutdown: Shutdown) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        shutdown.request()


class Child:
    """A child process as its parent sees it, with the parent's end of the socket pair."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        self.startup_status: StartupStatus | None = None
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            # Windows has no `pass_fds`. Python's other descriptors are not inheritable, so only this one passes.
            theirs.set_inheritable(True)
            self.process = subprocess.Popen(
                [sys.executable, "-m", "sagaflow", *arguments, f"--parent-link={theirs.fileno()}"],
                env={**os.environ, **variables},
                close_fds=False,
            )

    @property
    def is_ready(self) -> bool:
        return self.startup_status is StartupStatus.READY

    def poll(self) -> int | None:
        """Read the child's start-up status if it has sent one. Return its exit code, or None if it is still running."""
        code = self.process.poll()
        if code is not None and "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            from prometheus_client import multiprocess

            multiprocess.mark_process_dead(self.process.pid)  # type: ignore[no-untyped-call]
        with suppress(OSError):
            if self.startup_status is None and (byte := self._socket.recv(1)):
                self.startup_status = StartupStatus(byte)
        return code

    def release(self) -> None:
        """Close the socket, which tells the child to finish its running work and exit."""
        self._socket.close()
