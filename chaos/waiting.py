"""Waiting, for a bounded time, for something to become true."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

PATIENCE = 240.0
"""A run that has not ended this long after the last fault is stuck."""


async def until(condition: Callable[[], object], timeout: float = PATIENCE) -> bool:
    """Return whether it became true in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            return True
    return False
