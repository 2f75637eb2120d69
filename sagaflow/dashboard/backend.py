"""The dashboard's connections, and a cache of query results that all requests share."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from sagaflow.client.client import Client
from sagaflow.core.protocol.errors import SagaflowError
from sagaflow.logs import get_logger
from sagaflow.ops.console import Console, open_console
from sagaflow.ops.queues import Queues, queue_health
from sagaflow.process.backends import transport_for_client
from sagaflow.process.clock import SYNC_EVERY, DatabaseClock
from sagaflow.settings import Settings

T = TypeVar("T")

FRESH_FOR = 3.0
BROKER_TIMEOUT = 1.5
QUEUES_MAX_AGE = 15.0
"""Seconds for which the last queue statistics may be shown when the broker is slow, as it is with many queues."""


class Backend:
    """State shared by all requests. It connects on first use, because a mounted app gets no lifespan events."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.dead_letters_lock = asyncio.Lock()
        """Lets one request at a time read dead letters, because the broker hides them from others during a read."""
        self.clock = DatabaseClock(self._read_clock)
        """It is right once `console` has been called."""
        self._sync_at = 0.0
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._console: Console | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._cache: dict[Hashable, asyncio.Task[tuple[float, Any]]] = {}
        self._last_queues: tuple[float, Queues] | None = None

    async def console(self) -> Console:
        async with self._opening:
            if self._console is None:
                self._console = await self._stack.enter_async_context(open_console(self.settings))
            console = self._console
        if (now := time.monotonic()) >= self._sync_at:
            await self.clock.sync()
            self._sync_at = now + SYNC_EVERY
        return console

    async def _read_clock(self) -> float:
        assert self._console
        return await self._console.runs.now()

    async def client(self) -> Client:
        """Create a client for one action. No client is kept open, so that pages still load when the broker is down."""
        settings = (await self.console()).settings
        return Client(namespace=settings.namespace, transport=transport_for_client(settings))

    async def shared(self, key: Hashable, query: Callable[[Console], Coroutine[Any, Any, T]], *, cost: float = 1) -> T:
        """Return the result of `query`, cached under `key` and shared between concurrent requests.

        However many pages are open, the query runs at most once in `FRESH_FOR * cost` seconds, unless it fails.
        """
        console, fresh_for = await self.console(), FRESH_FOR * cost

        async def ask() -> tuple[float, T]:
            found = await query(console)
            return time.monotonic(), found

        task = self._cache.get(key)
        if task is None or (task.done() and (task.exception() or time.monotonic() - task.result()[0] > fresh_for)):
            task = self._cache[key] = self.spawn(ask())
        answer: T = (await asyncio.shield(task))[1]
        return answer

    def clear_cache(self) -> None:
        """Clear the cache, so that an operator who has just taken an action sees its effect."""
        self._cache.clear()

    async def queues(self) -> tuple[Queues | None, str | None]:
        """Return the queues' health and None, or None and a message that says why the health is unknown."""
        try:
            async with asyncio.timeout(BROKER_TIMEOUT):
                return await self.shared("queues", self._read_queues), None
        except SagaflowError as error:
            return None, str(error)
        except TimeoutError:
            if self._last_queues and time.monotonic() - self._last_queues[0] < QUEUES_MAX_AGE:
                return self._last_queues[1], None
            return None, f"The broker has not answered within {BROKER_TIMEOUT:g} s. If this lasts, check on it."

    async def _read_queues(self, console: Console) -> Queues:
        health = await queue_health(console, count_dead=False)
        self._last_queues = time.monotonic(), health
        return health

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in a background task, which continues even if the browser disconnects."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, SagaflowError):
            get_logger().error("the dashboard's background work failed", exc_info=error)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.clear_cache()
        self._console = None
        await self._stack.aclose()
