"""Queues in the SQLite file, for embedded mode.

A message is a row until it is acked, so it survives a crash just as it would in a broker, and another process,
such as the command line, can send one. Consumers in the publishing process are told at once; others poll.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sagaflow.concurrency.outage import InterpreterExiting, retry_after_any_error
from sagaflow.store.sqlite.database import Sqlite, is_running
from sagaflow.store.sqlite.messages import Message, MessageStore
from sagaflow.transport.contract import Delivery, Depth
from sagaflow.transport.topology import Route

POLL = 0.05
TRANSIENT_FOR = 60.0
RUNNING_FOR = 1.0
"""How long a file that was seen running is taken to be so. Each look waits 0.1 s for its lock."""


@dataclass
class _Consumer:
    receive: Callable[[Delivery], None]
    room: int
    """How many more unacked messages it may hold."""
    room_bytes: float

    @property
    def has_room(self) -> bool:
        return self.room > 0 and self.room_bytes > 0

    async def cancel(self) -> None:
        self.room = -(2**31)


@dataclass
class _Queue:
    consumers: deque[_Consumer] = field(default_factory=deque)
    cursor: int = 0
    has_more: bool = True


class Local:
    """A visitor is a process that does not run the file, and opens it for itself. Others share the store's database."""

    def __init__(self, database: Sqlite, *, visitor: bool = False) -> None:
        self._database = database
        self._store = MessageStore(database)
        self._visitor = visitor
        self._is_failing = False
        self._queues: dict[str, _Queue] = {}
        self._declared: set[Route] = set()
        self._acked: list[int] = []
        self._wake_pump = asyncio.Event()
        self._wakers = [self._wake_pump]
        """The `_wake_pump` of every connection in this process. A publish sets them all."""
        self._pump: asyncio.Task[None] | None = None
        self._inherited = self._newest = 0
        self._running_until = 0.0

    def sibling(self) -> "Local":
        """Another connection from this process."""
        sibling = Local(self._database)
        sibling._wakers = self._wakers
        self._wakers.append(sibling._wake_pump)
        return sibling

    async def open(self) -> None:
        if self._visitor:
            await self._database.open(migrate=False)
        elif self._wakers[0] is self._wake_pump:  # Not a sibling, so this process has just taken the file over.
            await self._store.clear_consumed()
        await self._look()
        self._inherited = self._newest  # These count as redelivered: an earlier process may have begun them.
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
    def why_down(self) -> None:
        """There is no server to be down."""

    @property
    def is_consuming(self) -> bool:
        return self._pump is not None and not self._is_failing

    async def depth(self, queue: str) -> Depth | None:
        """Messages count as ready until they are acked."""
        if (found := await self._store.depth(queue)) is None:
            return None
        messages, consumed = found
        return Depth(messages, int(consumed and self._is_running()))

    def _is_running(self) -> bool:
        if time.monotonic() >= self._running_until and (path := self._database.path) and is_running(path):
            self._running_until = time.monotonic() + RUNNING_FOR
        return time.monotonic() < self._running_until

    async def browse(self, queue: str, limit: int | None) -> AsyncGenerator[Delivery, None]:
        for id, exchange, key, body, headers in await self._store.read(queue, 0, limit, math.inf):
            yield Delivery(body, exchange, key, False, partial(self._store.delete, [id]), headers)

    async def declare(self, route: Route) -> None:
        if route.durable and route.queue and route not in self._declared:
            await self._store.bind(route.exchange, route.key, route.queue)
            self._declared.add(route)

    def keep_subscriptions(self, database: object, on_record: Callable[[], Awaitable[list[Route]]]) -> None:
        """The queues are in the same file as their records, so they cannot be lost alone."""

    async def delete(self, queue: str) -> None:
        await self._store.delete_queue(queue)

    async def publish(
        self, route: Route, body: bytes, headers: Mapping[str, str] | None = None, *, declare: bool = True
    ) -> None:
        if declare:
            await self.declare(route)
        expires_at = None if route.durable else time.time() + TRANSIENT_FOR
        await self._store.add(route.queue, route.exchange, route.key, body, headers, expires_at)
        for waker in self._wakers:
            waker.set()

    async def consume(
        self,
        routes: Sequence[Route],
        receive: Callable[[Delivery], None],
        *,
        prefetch: int,
        prefetch_bytes: int | None = None,
        on_resume: Callable[[], None] | None = None,
    ) -> _Consumer:
        for route in routes:
            await self.declare(route)
        await self._store.mark_consumed(routes[0].queue)
        consumer = _Consumer(receive, prefetch, prefetch_bytes or math.inf)
        self._queues.setdefault(routes[0].queue, _Queue()).consumers.append(consumer)
        self._wake_pump.set()
        return consumer

    async def _run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL):
                    await self._wake_pump.wait()
            self._wake_pump.clear()
            try:
                await retry_after_any_error(self._dispatch)
            except InterpreterExiting:
                return  # A program may leave its `SyncClient` open when it ends.

    async def _dispatch(self) -> None:
        try:
            await self._look()
            for name, queue in list(self._queues.items()):
                await self._fill(name, queue)
            await self._delete_acked()
        except Exception:
            self._is_failing = True
            raise
        self._is_failing = False

    async def _fill(self, name: str, queue: _Queue) -> None:
        """Give the queue's consumers as many of its messages as they have room for."""
        if not queue.has_more or not (consumers := [one for one in queue.consumers if one.has_room]):
            return
        room, room_bytes = sum(one.room for one in consumers), sum(one.room_bytes for one in consumers)
        messages = await self._store.read(name, queue.cursor, room, room_bytes)
        for message in messages:
            queue.consumers.rotate()
            if (consumer := next((one for one in queue.consumers if one.has_room), None)) is None:
                return  # A consumer has been cancelled meanwhile.
            self._deliver(consumer, message)
            queue.cursor = message.id
        queue.has_more = len(messages) == room or sum(len(message.body) for message in messages) >= room_bytes

    async def _look(self) -> None:
        for name, newest in (await self._store.newest(self._newest)).items():
            self._newest = max(self._newest, newest)
            if queue := self._queues.get(name):
                queue.has_more = True

    def _deliver(self, consumer: _Consumer, message: Message) -> None:
        id, exchange, key, body, _ = message
        consumer.receive(
            Delivery(body, exchange, key, id <= self._inherited, partial(self._ack, consumer, id, len(body)), {})
        )
        consumer.room -= 1
        consumer.room_bytes -= len(body)

    async def _ack(self, consumer: _Consumer, id: int, size: int) -> None:
        consumer.room += 1
        consumer.room_bytes += size
        self._acked.append(id)
        self._wake_pump.set()

    async def _delete_acked(self) -> None:
        if ids := self._acked.copy():
            await self._store.delete(ids, expired_before=time.time())
            del self._acked[: len(ids)]
