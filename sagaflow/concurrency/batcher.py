"""Gathering items that are ready at the same time into one batch."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol.errors import Unavailable

T = TypeVar("T")
R = TypeVar("R")


class Batcher(Generic[T, R]):
    """Runs one batch at a time. What arrives meanwhile makes the next batch, so nothing ever waits to fill one.

    While a server is down the batch is tried again, less the items whose futures have been cancelled.
    """

    def __init__(
        self, tasks: Tasks, flush: Callable[[Sequence[T]], Awaitable[Sequence[R]]], *, limit: int = 256
    ) -> None:
        self._tasks = tasks
        self._flush = flush
        self._limit = limit
        self._waiting: deque[tuple[T, asyncio.Future[R], int]] = deque()
        self._busy = False

    def submit(self, item: T, weight: int = 1) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future, weight))
        if not self._busy:
            self._busy = True
            self._tasks.spawn(self._run())
        return future

    async def _run(self) -> None:
        try:
            while self._waiting:
                await retry_while_unavailable(self._next_batch)
        finally:
            self._busy = False

    async def _next_batch(self) -> None:
        batch, weight = [], 0
        while self._waiting and weight < self._limit:
            if not (waiter := self._waiting.popleft())[1].cancelled():
                batch.append(waiter)
                weight += waiter[2]
        try:
            await isolate(self._flush_and_answer, batch, _fail)
        except Unavailable:
            self._waiting.extendleft(waiter for waiter in reversed(batch) if not waiter[1].done())
            raise

    async def _flush_and_answer(self, batch: Sequence[tuple[T, asyncio.Future[R], int]]) -> None:
        results = await self._flush([item for item, _, _ in batch])
        for (_, future, _), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)


def _fail(waiter: tuple[T, asyncio.Future[R], int], error: Exception) -> None:
    if not waiter[1].done():
        waiter[1].set_exception(error)


async def isolate(
    attempt: Callable[[Sequence[T]], Awaitable[None]], items: Sequence[T], blame: Callable[[T, Exception], None]
) -> None:
    """Try the items together. If that fails on data, split them until each item at fault is alone."""
    if not items:
        return
    try:
        await attempt(items)
    except Unavailable:
        raise
    except Exception as error:
        if len(items) == 1:
            return blame(items[0], error)
        await isolate(attempt, items[: len(items) // 2], blame)
        await isolate(attempt, items[len(items) // 2 :], blame)
