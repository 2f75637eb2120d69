"""Waiting for a server that is down, and trying again after a bug."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.logs import get_logger

T = TypeVar("T")

LONGEST_PAUSE = 1.0
PAUSE_AFTER_BUG = 2.0
REMIND_EVERY = 10.0

_last_logged: dict[str, float] = {}
_failed_at = [-math.inf]
_slow_tries: set[object] = set()


class InterpreterExiting(RuntimeError):
    """Python is exiting and has shut its thread pools down, so no later try can work."""


async def retry_while_unavailable(attempt: Callable[[], Awaitable[T]]) -> T:
    pause = 0.02
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            report_outage(error)
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, LONGEST_PAUSE)


async def retry_after_any_error(duty: Callable[[], Awaitable[T]]) -> T:
    """For work that the process cannot do without. An unexpected error is logged, and must not end that work."""
    while True:
        try:
            return await retry_while_unavailable(duty)
        except InterpreterExiting:
            raise
        except Exception:
            get_logger().exception("a background duty failed and will be tried again")
        await asyncio.sleep(PAUSE_AFTER_BUG)


def is_paused() -> bool:
    """Whether anything in this process has just found a server down, or is still waiting to hear from one."""
    return bool(_slow_tries) or time.monotonic() - _failed_at[0] < 2 * LONGEST_PAUSE


@contextmanager
def still_down(was_down: bool = True) -> Iterator[None]:
    """Keep the process paused during a try at a server that was down, since a silent one is slow to fail again."""
    this_try = object()
    if was_down:
        _slow_tries.add(this_try)
    try:
        yield
    finally:
        _slow_tries.discard(this_try)


def report_outage(error: Unavailable) -> None:
    """Hundreds of tasks may be waiting for the same server, so each problem is logged only now and then."""
    now = _failed_at[0] = time.monotonic()
    for old in [text for text, at in _last_logged.items() if now - at > REMIND_EVERY]:
        del _last_logged[old]
    if (problem := str(error)) not in _last_logged:
        _last_logged[problem] = now
        get_logger().warning("paused until the server is back", problem=problem)
