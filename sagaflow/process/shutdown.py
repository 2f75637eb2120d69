"""Signal handling for long-running commands: the first signal starts a graceful shutdown, and the second exits."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from sagaflow.logs import get_logger
from sagaflow.process.exit_codes import Exit


class Shutdown:
    """Handles SIGTERM and SIGINT.

    The handlers are installed with `signal.signal` and not on the event loop, so they run even while user code
    blocks the loop.
    """

    def __init__(self) -> None:
        self.on_request: Callable[[], object] = lambda: exit_now(Exit.OK)
        """Called once, from any thread, to begin the shutdown. The default exits at once, as no work has started."""
        self.on_force: Callable[[], object] = lambda: None
        self._signalled = False
        self._requested = threading.Lock()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def request(self) -> None:
        if self._requested.acquire(blocking=False):
            self.on_request()

    def _on_signal(self, _number: int, _frame: object) -> None:
        if self._signalled:
            get_logger().warning("forced to exit by a second signal; another process will take up the work")
            self.on_force()
            exit_now(Exit.INTERRUPTED)
        self._signalled = True
        self.request()


def exit_now(code: Exit) -> NoReturn:
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(code)


def exit_within(seconds: float, code: Exit) -> None:
    """Force the process to exit if it is still running after `seconds`.

    Python waits for non-daemon threads before it exits, and a handler's thread may never return.
    """

    def give_up() -> None:
        get_logger().warning("exiting without waiting for code that is still running")
        exit_now(code)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
