"""The dashboard's connections, and the answers that its visitors share."""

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
from sagaflow.settings import Settings

T = TypeVar("T")

FRESH_FOR = 3.0
BROKER_PATIENCE = 1.5
QUEUES_USABLE_FOR = 15.0
"""A broker with many queues can take longer than a page may wait. Its last answer then stands in."""


class Backend:
    """It connects at the first request, because a mounted app gets no lifespan events."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.letters_turn = asyncio.Lock()
        """Looking at dead letters hides them from anyone else who looks, so visitors take turns."""
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._console: Console | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._answers: dict[Hashable, asyncio.Task[tuple[float, Any]]] = {}
        self._last_queues: tuple[float, Queues] | None = None

    async def console(self) -> Console:
        async with self._opening:
            if self._console is None:
                self._console = await self._stack.enter_async_context(open_console(self.settings))
            return self._console

    async def client(self) -> Client:
        """A new one for each action, so that the pages never depend on the broker."""
        settings = (await self.console()).settings
        return Client(namespace=settings.namespace, transport=transport_for_client(settings))

    async def shared(self, key: Hashable, query: Callable[[Console], Coroutine[Any, Any, T]], *, cost: float = 1) -> T:
        """The query runs once at a time and once in a few seconds, however many pages are open.

        An answer is kept for longer in proportion to its `cost`.
        """
        console, fresh_for = await self.console(), FRESH_FOR * cost

        async def ask() -> tuple[float, T]:
            found = await query(console)
            return time.monotonic(), found

        task = self._answers.get(key)
        if task is None or (task.done() and (task.exception() or time.monotonic() - task.result()[0] > fresh_for)):
            task = self._answers[key] = self.spawn(ask())
        answer: T = (await asyncio.shield(task))[1]
        return answer

    def forget(self) -> None:
        """After an action, whoever took it expects to see its effect."""
        self._answers.clear()

    async def queues(self) -> tuple[Queues | None, str | None]:
        """Their health, or else why it is not known."""
        try:
            async with asyncio.timeout(BROKER_PATIENCE):
                return await self.shared("queues", self._read_queues), None
        except SagaflowError as error:
            return None, str(error)
        except TimeoutError:
            if self._last_queues and time.monotonic() - self._last_queues[0] < QUEUES_USABLE_FOR:
                return self._last_queues[1], None
            return None, f"The broker has not answered within {BROKER_PATIENCE:g} s. If this lasts, check on it."

    async def _read_queues(self, console: Console) -> Queues:
        health = await queue_health(console, count_dead=False)
        self._last_queues = time.monotonic(), health
        return health

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For work that goes on when its visitor leaves."""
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
        self.forget()
        self._console = None
        await self._stack.aclose()
