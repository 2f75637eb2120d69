"""Queues in the SQLite file, for embedded mode.

A message is a row until it is acked, so it survives a crash just as it would in a broker, and another process,
such as the command line, can send one. Consumers in the publishing process are told at once; others poll.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from pydantic_core import from_json

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.store.sqlite.database import Sqlite, is_running
from sagaflow.transport.contract import Delivery, Depth
from sagaflow.transport.topology import Route

POLL = 0.05
TRANSIENT_FOR = 60.0


@dataclass
class _Consumer:
    receive: Callable[[Delivery], None]
    room: int
    """How many more unacked messages it may hold."""

    async def cancel(self) -> None:
        self.room = -(2**31)


@dataclass
class _Queue:
    consumers: deque[_Consumer] = field(default_factory=deque)
    cursor: int = 0
    has_more: bool = True


class Local:
    """A visitor opens the file for itself. Otherwise the database is open already, and shared with the store."""

    def __init__(self, database: Sqlite, *, visitor: bool = False) -> None:
        self._database = database
        self._visitor = visitor
        self._queues: dict[str, _Queue] = {}
        self._declared: set[Route] = set()
        self._acked: list[int] = []
        self._news = asyncio.Event()
        self._bells = [self._news]
        self._pump: asyncio.Task[None] | None = None
        self._inherited = self._newest = 0

    def sibling(self) -> "Local":
        """Another connection from this process."""
        sibling = Local(self._database)
        sibling._bells = self._bells
        self._bells.append(sibling._news)
        return sibling

    async def open(self) -> None:
        if self._visitor:
            await self._database.open(migrate=False)
        elif self._bells[0] is self._news:  # Not a sibling, so this process has just taken the file over.
            await self._database.fetch("clear_consumed")
        await self._look()
        self._inherited = self._newest  # An earlier process may have been at work on any of these.
        self._pump = asyncio.create_task(self._run())

    async def close(self) -> None:
        if self._pump:
            self._pump.cancel()
            await asyncio.wait([self._pump])
            self._pump = None
            await self._delete_acked()
        if self._visitor:
            await self._database.close()

    @property
    def is_consuming(self) -> bool:
        return self._pump is not None

    async def depth(self, queue: str) -> Depth | None:
        """Messages count as ready until they are acked."""
        ((consumed, messages),) = await self._database.fetch("find_queue", queue)
        path = self._database.path
        return None if consumed is None else Depth(messages, int(bool(consumed and path and is_running(path))))

    async def browse(self, queue: str, limit: int | None) -> AsyncGenerator[Delivery, None]:
        async def ack(id: int) -> None:
            await self._database.fetch("delete_messages", [id], 0)

        for id, exchange, key, body, headers in await self._database.fetch("read_messages", queue, 0, limit or -1):
            yield Delivery(body, exchange, key, False, partial(ack, id), from_json(headers or "{}"))

    async def declare(self, route: Route) -> None:
        if route.durable and route.queue and route not in self._declared:
            await self._database.fetch("bind_queue", route.exchange, route.key, route.queue)
            self._declared.add(route)

    async def publish(
        self, route: Route, body: bytes, headers: Mapping[str, str] | None = None, *, declare: bool = True
    ) -> None:
        if declare:
            await self.declare(route)
        expires_at = None if route.durable else time.time() + TRANSIENT_FOR
        await self._database.fetch("add_message", route.queue, route.exchange, route.key, expires_at, headers, body)
        for bell in self._bells:
            bell.set()

    async def consume(
        self,
        routes: Sequence[Route],
        receive: Callable[[Delivery], None],
        *,
        prefetch: int,
        on_resume: Callable[[], None] | None = None,
    ) -> _Consumer:
        for route in routes:
            await self.declare(route)
        await self._database.fetch("mark_consumed", routes[0].queue)
        consumer = _Consumer(receive, prefetch)
        self._queues.setdefault(routes[0].queue, _Queue()).consumers.append(consumer)
        self._news.set()
        return consumer

    async def _run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL):
                    await self._news.wait()
            self._news.clear()
            await retry_while_unavailable(self._dispatch)

    async def _dispatch(self) -> None:
        await self._look()
        for name, queue in list(self._queues.items()):
            room = sum(max(consumer.room, 0) for consumer in queue.consumers)
            if queue.has_more and room:
                rows = await self._database.fetch("read_messages", name, queue.cursor, room)
                queue.has_more = len(rows) == room
                for row in rows:
                    self._deliver(queue, *row[:4])
        await self._delete_acked()

    async def _look(self) -> None:
        for name, newest in await self._database.fetch("find_new_messages", self._newest):
            self._newest = max(self._newest, newest)
            if queue := self._queues.get(name):
                queue.has_more = True

    def _deliver(self, queue: _Queue, id: int, exchange: str, key: str, body: bytes) -> None:
        queue.consumers.rotate()
        if (consumer := next((c for c in queue.consumers if c.room > 0), None)) is None:
            queue.has_more = True  # Its consumer was cancelled meanwhile.
            return
        queue.cursor = id
        consumer.room -= 1
        consumer.receive(Delivery(body, exchange, key, id <= self._inherited, partial(self._ack, consumer, id), {}))

    async def _ack(self, consumer: _Consumer, id: int) -> None:
        consumer.room += 1
        self._acked.append(id)
        self._news.set()

    async def _delete_acked(self) -> None:
        if ids := self._acked.copy():
            await self._database.fetch("delete_messages", ids, time.time())
            del self._acked[: len(ids)]
