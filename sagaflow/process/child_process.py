"""A copy of the command as a child process, which cannot outlive its parent.

The child holds one end of a socket. It writes a byte to say how its start went, and drains when the other end
closes. So it ends even if the parent is killed, and a signal that is sent to the whole group, as Ctrl-C is, does
not reach it twice and force it.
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


class News(Enum):
    READY = b"."
    CANNOT_CONNECT = b"!"
    """The fault is in the settings, the servers or the SQLite file, and not in the user's code."""


class ParentLink:
    """The child's end."""

    def __init__(self, descriptor: int, shutdown: Shutdown) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        threading.Thread(target=self._watch, args=[shutdown], name="sagaflow-parent-link", daemon=True).start()

    def report(self, news: News) -> None:
        with suppress(OSError):
            self._socket.send(news.value)

    def _watch(self, shutdown: Shutdown) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        shutdown.request()


class Child:
    """The parent's end."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        self.news: News | None = None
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
        return self.news is News.READY

    def look(self) -> int | None:
        """Take in its news, and return its exit code if it has ended."""
        code = self.process.poll()
        if code is not None and "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            from prometheus_client import multiprocess

            multiprocess.mark_process_dead(self.process.pid)  # type: ignore[no-untyped-call]
        with suppress(OSError):
            if self.news is None and (byte := self._socket.recv(1)):
                self.news = News(byte)
        return code

    def release(self) -> None:
        """Make it drain and exit."""
        self._socket.close()
