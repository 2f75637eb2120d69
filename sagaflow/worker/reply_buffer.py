"""Holding replies back for a moment, so that they travel in fuller packs.

A message costs the broker and its receiver much the same whatever its size, and handlers end one by one. So replies
wait for each other while commands are waiting for a slot anyway. A worker with no backlog never waits.
"""

import asyncio
from collections.abc import Callable

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol.wire import PACK_SIZE

LINGER = 0.1
LOOK_EVERY = 0.004


class ReplyBuffer:
    def __init__(self, tasks: Tasks, backlog: Callable[[], int]) -> None:
        self._tasks = tasks
        self._backlog = backlog
        self._flush: asyncio.Event | None = None
        self._waiting = 0

    async def wait_for_flush(self) -> None:
        """Everyone who is waiting returns at the same moment, so what they then publish is packed together."""
        if self._flush is None:
            if not self._backlog():
                return
            self._flush, self._waiting = asyncio.Event(), 0
            self._tasks.spawn(self._flush_soon(self._flush))
        self._waiting += 1
        await self._flush.wait()

    async def _flush_soon(self, flush: asyncio.Event) -> None:
        for _ in range(round(LINGER / LOOK_EVERY)):
            # Flush early, so that new commands arrive before the backlog is empty.
            if not (backlog := self._backlog()) or self._waiting >= max(PACK_SIZE, backlog):
                break
            await asyncio.sleep(LOOK_EVERY)
        self._flush = None
        flush.set()
