"""Background tasks that their owner can wait for or cancel."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from sagaflow.concurrency.outage import retry_after_any_error
from sagaflow.logs import get_logger

T = TypeVar("T")


class Tasks:
    """Unlike a TaskGroup, it lets the others run on when one fails."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    def every(self, interval: float, duty: Callable[[], Awaitable[object]]) -> None:
        """Repeat a duty for good. It is repeated at once if it returns True, to say that there is more to do."""

        async def repeat() -> None:
            while True:
                more = await retry_after_any_error(duty)
                await asyncio.sleep(0 if more is True else interval)

        self.spawn(repeat())

    async def wait(self, timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._running:
                    await asyncio.wait(self._running)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.wait(2)  # A handler can ignore its cancellation.

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            get_logger().error("a background task failed", exc_info=error)


async def at_most(limit: int, work: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    """Do the work for each item, `limit` at a time, reading items only as needed. The first error ends it all."""
    remaining = iter(items)

    async def take_turns() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(limit):
                group.create_task(take_turns())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
