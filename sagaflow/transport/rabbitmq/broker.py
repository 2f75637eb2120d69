"""RabbitMQ: quorum queues, confirms, mandatory routing and dead letters.

aio-pika makes the connections. Messages go through its underlying channel, which can publish and ack without
waiting for the socket to drain.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from aiormq import Channel, exceptions, spec

from sagaflow.concurrency.outage import REMIND_EVERY
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol.errors import Refused, Unavailable
from sagaflow.logs import get_logger
from sagaflow.transport.contract import Delivery, Depth
from sagaflow.transport.declaring import Binding, Exchange, Queue, parts
from sagaflow.transport.rabbitmq.browsing import Browser
from sagaflow.transport.rabbitmq.consumer import Consumer
from sagaflow.transport.rabbitmq.link import Link, observe, quietly
from sagaflow.transport.rabbitmq.prefetch import Prefetch
from sagaflow.transport.topology import Route

BROWSE_WAIT = 15
CONFIRM_TIMEOUT = 30
"""After this a message is taken to be unconfirmed, so that one lost confirm cannot block its route for good."""


class RabbitMQ:
    """Consumers and their acks have their own connection, because a broker under an alarm stops reading publishers."""

    def __init__(self, urls: Sequence[str], dead: Route, name: str = "sagaflow") -> None:
        self._dead = dead
        self._out = Link(urls, f"{name} publisher")
        self._in = Link(urls, f"{name} consumer")
        self._consuming = [self._in]
        self._channel: Channel | None = None
        self._declared: set[Route | str] = set()
        self._opening = asyncio.Lock()
        self._declaring: WeakValueDictionary[Route | str, asyncio.Lock] = WeakValueDictionary()
        self._browsing = asyncio.Lock()
        self._consumers: list[Consumer] = []
        self._quiet_until: dict[str, float] = {}
        self._on_record: dict[object, Callable[[], Awaitable[list[Route]]]] = {}
        self._duties = Tasks()
        self._message_ids = map(str, itertools.count())

    @property
    def is_consuming(self) -> bool:
        return all(consumer.is_consuming for consumer in self._consumers)

    @property
    def why_down(self) -> str | None:
        return max(self._out, self._in, key=lambda link: link.tried_at).problem

    async def open(self) -> None:
        await self._out.connect()

    async def close(self) -> None:
        await self._duties.cancel()
        await asyncio.gather(*(consumer.close() for consumer in self._consumers))
        await asyncio.gather(*(link.close() for link in (*self._consuming, self._out)))

    async def version(self) -> str:
        connection = await self._in.connect()
        assert connection.transport
        return str(connection.transport.connection.server_properties.get("version"))

    async def depth(self, queue: str) -> Depth | None:
        async with self._scratch_channel(self._in) as channel:
            try:
                found = await channel.queue_declare(queue, passive=True)
            except exceptions.ChannelNotFoundEntity:
                return None
            except exceptions.ChannelAccessRefused:
                return Depth(None, None)
        return Depth(found.message_count, found.consumer_count)

    async def declare(self, route: Route) -> None:
        await self._in.insist(partial(self._declare, self._in, [route]))

    def keep_subscriptions(self, database: object, on_record: Callable[[], Awaitable[list[Route]]]) -> None:
        if database not in self._on_record:
            self._on_record[database] = on_record
            self._duties.every(0, partial(self._restore_until_disconnected, database))

    async def _restore_until_disconnected(self, database: object) -> None:
        """This is for events from other databases' services, which have no record of these subscriptions."""
        connection = await self._in.connect()
        assert connection.transport
        closing = connection.transport.connection.closing
        closing.add_done_callback(observe)
        await self._restore_subscriptions(self._in, database)
        await asyncio.wait([closing])

    async def _restore_subscriptions(self, link: Link, database: object, key: str | None = None) -> None:
        for route in await self._on_record[database]():
            if key in (None, route.key):
                try:
                    await link.insist(partial(self._declare, link, [route]))
                except Unavailable as error:
                    # A queue that exists with other arguments is its subscriber's problem, and must not stop events.
                    if not isinstance(error.__cause__, exceptions.ChannelPreconditionFailed):
                        raise

    async def delete(self, queue: str) -> None:
        async with self._scratch_channel(self._in) as channel:
            try:
                await channel.queue_delete(queue)  # A quorum queue does not support `if_unused`.
            except exceptions.ChannelAccessRefused:
                raise Refused(f"This broker user may not delete queue {queue}. Use the operator's URL.") from None

    async def publish(
        self, route: Route, body: bytes, headers: Mapping[str, str] | None = None, *, declare: bool = True
    ) -> None:
        must_arrive = route.durable and bool(route.queue)
        needs = None if not declare else route if route.durable else route.exchange
        channel = self._channel
        if channel is None or channel.is_closed or needs not in self._declared:
            channel = await self._prepare(route, needs)
        properties = spec.Basic.Properties(
            content_type="application/json",
            delivery_mode=2 if route.durable else 1,
            message_id=next(self._message_ids),  # The library matches returned messages by this alone.
            headers=dict(headers) if headers else None,
        )
        # A transient queue on a node that is down stays bound, and refuses every message until the node is back.
        may_be_dropped = () if route.durable else (exceptions.DeliveryError, TimeoutError)
        try:
            with self._out.faults(), suppress(*may_be_dropped):
                await channel.basic_publish(
                    body,
                    exchange=route.exchange,
                    routing_key=route.key,
                    properties=properties,
                    mandatory=must_arrive,
                    wait=False,
                    timeout=CONFIRM_TIMEOUT,
                )
        except Unavailable as error:
            if type(error.__cause__) is not exceptions.DeliveryError:  # That comes from a queue that is there.
                self._declared.discard(needs or "")  # Someone may have deleted the queue or its binding.
            elif route.expendable:
                return self._warn_of_drop(route.queue)
            raise

    def _warn_of_drop(self, queue: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(queue, 0):
            self._quiet_until[queue] = now + REMIND_EVERY
            get_logger().warning("a full queue refuses hops, so runs go unrecorded; start an orchestrator", queue=queue)

    async def _prepare(self, route: Route, needs: Route | str | None) -> Channel:
        """Return the channel for publishing, once what the route `needs` is declared. Other routes do not wait."""
        async with self._opening:
            if self._channel is None or self._channel.is_closed:
                self._declared.clear()
                self._channel = await self._out.channel(confirms=True)
            channel = self._channel
        if needs:
            async with self._declaring.setdefault(needs, asyncio.Lock()):
                if needs not in self._declared:
                    await self._out.insist(partial(self._declare, self._out, [route]))
                    for database in () if route.queue else list(self._on_record):
                        await self._restore_subscriptions(self._out, database, route.key)
                    if channel is self._channel:  # Otherwise the broker may have been replaced meanwhile.
                        self._declared.add(needs)
        return channel

    @asynccontextmanager
    async def _scratch_channel(self, link: Link) -> AsyncIterator[Channel]:
        """A channel for one request. The broker closes a channel when it refuses a request, so it cannot be shared."""
        channel = await link.channel()
        try:
            with link.faults():
                yield channel
        finally:
            await quietly(channel.close())

    async def _declare(self, link: Link, routes: Sequence[Route]) -> None:
        """Try again on "not found", which the broker answers while another channel is declaring the same queue."""
        while True:
            try:
                return await self._make(link, routes)
            except Unavailable as error:
                if not isinstance(error.__cause__, exceptions.ChannelNotFoundEntity):
                    raise
            await asyncio.sleep(0.1)

    async def _make(self, link: Link, routes: Sequence[Route]) -> None:
        """A user who may not declare relies on an administrator's definitions. Using the route shows any gap."""
        async with self._scratch_channel(link) as channel:
            with suppress(exceptions.ChannelAccessRefused):
                for part in dict.fromkeys(parts(routes, self._dead)):
                    match part:
                        case Exchange():
                            await channel.exchange_declare(part.name, exchange_type=part.type, durable=True)
                        case Queue():
                            await channel.queue_declare(part.name, durable=True, arguments=dict(part.arguments))
                        case Binding():
                            await channel.queue_bind(part.queue, part.exchange, part.key)

    async def consume(
        self,
        routes: Sequence[Route],
        receive: Callable[[Delivery], None],
        *,
        prefetch: int,
        prefetch_bytes: int | None = None,
        on_resume: Callable[[], None] | None = None,
    ) -> Consumer:
        # Each queue needs a channel. Half of a connection's are left for requests, and for those that are closing.
        share = max(await self._in.channel_limit() // 2, 1)
        if len(self._consumers) >= share * len(self._consuming):
            self._consuming.append(self._in.sibling())
        link = self._consuming[-1]
        consumer = Consumer(
            link, routes[0], partial(self._declare, link, routes), receive, Prefetch(prefetch, prefetch_bytes)
        )
        self._consumers.append(consumer)
        await consumer.start(on_resume)
        return consumer

    async def browse(self, queue: str, limit: int | None) -> AsyncGenerator[Delivery, None]:
        """It serves only the dead-letter queue, since copies of what it reads are published by that route."""
        assert queue == self._dead.queue
        copy = partial(self.publish, self._dead, declare=False)
        async with self._browsing, self._alone(queue):
            count = ((await self.depth(queue)) or Depth(0, 0)).ready or 0
            browser = None
            try:
                async with self._scratch_channel(self._in) as channel:
                    browser = Browser(self._in, channel, queue, count, copy)
                    try:
                        for _ in range(limit or count):
                            if (found := await browser.next()) is None:
                                break
                            yield found
                    finally:
                        await browser.finish()
            finally:
                # The others go back a moment after their channel has closed, and the next look must find them.
                left = count - (browser.removed if browser else 0)
                for _ in range(100 if left else 0):
                    if (depth := await self.depth(queue)) is None or (depth.ready or 0) >= left:
                        break
                    await asyncio.sleep(0.02)

    @asynccontextmanager
    async def _alone(self, queue: str) -> AsyncIterator[None]:
        """One process cannot see the messages that another is browsing. So they take turns, by an exclusive queue."""
        lock = f"{queue}.lock"
        for _ in range(BROWSE_WAIT * 10):
            async with self._scratch_channel(self._in) as channel:
                try:
                    with suppress(exceptions.ChannelLockedResource):
                        await channel.queue_declare(lock, exclusive=True, arguments={"x-queue-type": "classic"})
                        break
                except exceptions.ChannelAccessRefused:
                    raise Refused(f"This broker user may not read queue {queue}. Use the operator's URL.") from None
            await asyncio.sleep(0.1)
        else:
            raise Unavailable(f"Another process has been going through {queue} for {BROWSE_WAIT} s. Try again later.")
        try:
            yield
        finally:
            async with self._scratch_channel(self._in) as channel:
                await channel.queue_delete(lock)
