"""RabbitMQ: quorum queues, confirms, mandatory routing and dead letters.

aio-pika makes the connections. Messages go through its underlying channel, which can publish and ack without
waiting for the socket to drain.
"""

import asyncio
import itertools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from aiormq import Channel, exceptions, spec
from aiormq.abc import DeliveredMessage
from pamqp.common import FieldTable

from sagaflow.core.errors import Unavailable
from sagaflow.logs import get_logger
from sagaflow.outage import persist
from sagaflow.transport.contract import Delivery
from sagaflow.transport.link import Link, observe, quietly
from sagaflow.transport.topology import Route

_TAG = "sagaflow"
DELIVERY_LIMIT = 100
"""Sagaflow never requeues, so only a lost consumer counts. Workers find a poisonous command long before this."""
BOUNDED_BYTES = 1 << 30
DEAD_DELIVERY_LIMIT = 2**31 - 1
"""Looking at a dead letter counts as a delivery. Before RabbitMQ 4.0, -1 does not mean "no limit"."""


class RabbitMQ:
    """A broker under an alarm stops reading from publishers, so consumers and their acks have their own connection."""

    def __init__(self, urls: Sequence[str], dead: Route, name: str = "sagaflow") -> None:
        self._dead = dead
        self._out = Link(urls, f"{name} publisher")
        self._in = Link(urls, f"{name} consumer")
        self._channel: Channel | None = None
        self._declared: set[Route | str] = set()
        self._preparing = asyncio.Lock()
        self._consumers: list[_Consumer] = []
        self._message_ids = map(str, itertools.count())

    async def open(self) -> None:
        await self._out.connect()

    async def close(self) -> None:
        await asyncio.gather(*(consumer.close() for consumer in self._consumers))
        await asyncio.gather(self._in.close(), self._out.close())

    async def consumers(self, route: Route) -> int | None:
        async with self._scratch_channel(self._in) as channel:
            try:
                return (await channel.queue_declare(route.queue, passive=True)).consumer_count or 0
            except exceptions.ChannelNotFoundEntity:
                return None

    async def declare(self, route: Route) -> None:
        await self._prepare(route, route)

    async def publish(self, route: Route, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        must_arrive = route.durable and bool(route.queue)
        needs = route if must_arrive else route.exchange
        channel = self._channel
        if channel is None or channel.is_closed or needs not in self._declared:
            channel = await self._prepare(route, needs)
        properties = spec.Basic.Properties(
            content_type="application/json",
            delivery_mode=2 if route.durable else 1,
            message_id=next(self._message_ids),  # The library matches returned messages by this alone.
            headers=dict(headers) if headers else None,
        )
        try:
            with self._out.faults():
                await channel.basic_publish(
                    body,
                    exchange=route.exchange,
                    routing_key=route.key,
                    properties=properties,
                    mandatory=must_arrive,
                    wait=False,
                )
        except Unavailable:
            self._declared.discard(needs)  # Someone may have deleted the queue or its binding.
            raise

    async def _prepare(self, route: Route, needs: Route | str) -> Channel:
        async with self._preparing:
            if self._channel is None or self._channel.is_closed:
                self._declared.clear()
                self._channel = await self._out.channel(confirms=True)
            if needs not in self._declared:
                # A refused declaration closes its channel, which must not be the one that others publish on.
                async with self._scratch_channel(self._out) as channel:
                    if needs == route:
                        await self._declare(channel, [route])
                    else:
                        await channel.exchange_declare(route.exchange, durable=True)
                self._declared.add(needs)
            return self._channel

    @asynccontextmanager
    async def _scratch_channel(self, link: Link) -> AsyncIterator[Channel]:
        channel = await link.channel()
        try:
            with link.faults():
                yield channel
        finally:
            await quietly(channel.close())

    async def _declare(self, channel: Channel, routes: Sequence[Route]) -> str:
        queue = routes[0].queue
        if not routes[0].durable:
            queue += f".{secrets.token_hex(4)}"  # The broker may not have noticed yet that the last one is dead.
            await channel.queue_declare(queue, exclusive=True, arguments={"x-queue-type": "classic"})
        else:
            if routes[0] != self._dead:
                await self._declare(channel, [self._dead])
            await channel.queue_declare(queue, durable=True, arguments=self._arguments(routes[0]))
        for route in routes:
            await channel.exchange_declare(route.exchange, durable=True)
            await channel.queue_bind(queue, route.exchange, route.key)
        return queue

    def _arguments(self, route: Route) -> FieldTable:
        """These are for good: the broker refuses to declare an existing queue with other arguments."""
        if route == self._dead:
            return {"x-queue-type": "quorum", "x-delivery-limit": DEAD_DELIVERY_LIMIT}
        if route.bounded:  # No dead letters: they would be as unbounded as the queue is meant not to be.
            return {"x-queue-type": "quorum", "x-delivery-limit": DELIVERY_LIMIT, "x-max-length-bytes": BOUNDED_BYTES}
        return {
            "x-queue-type": "quorum",
            "x-delivery-limit": DELIVERY_LIMIT,
            "x-dead-letter-exchange": self._dead.exchange,
            "x-dead-letter-routing-key": self._dead.key,
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",  # Without it, the broker falls back to at-most-once.
        }

    async def consume(
        self,
        routes: Sequence[Route],
        receive: Callable[[Delivery], None],
        *,
        prefetch: int,
        on_resume: Callable[[], None] | None = None,
    ) -> "_Consumer":
        consumer = _Consumer(self._in, partial(self._declare, routes=routes), receive, prefetch)
        self._consumers.append(consumer)
        await consumer.start(routes[0].queue, on_resume)
        return consumer


class _Consumer:
    """Consumes one queue on its own channel. Whatever breaks, it starts again with a new channel and tag."""

    def __init__(
        self,
        link: Link,
        declare: Callable[[Channel], Awaitable[str]],
        receive: Callable[[Delivery], None],
        prefetch: int,
    ) -> None:
        self._link = link
        self._declare = declare
        self._receive = receive
        self._prefetch = min(prefetch, 2000)
        self._channel: Channel | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._broken = asyncio.Event()

    async def start(self, queue: str, on_resume: Callable[[], None] | None) -> None:
        await self._subscribe()
        self._keeper = asyncio.create_task(self._keep(queue, on_resume))

    async def _subscribe(self) -> None:
        await self._close_channel()
        broken = self._broken = asyncio.Event()
        channel = self._channel = await self._link.channel()
        channel.closing.add_done_callback(observe)
        channel.closing.add_done_callback(lambda _: broken.set())
        channel.on_consumer_cancel_callbacks.add(lambda _frame: broken.set())
        with self._link.faults():
            queue = await self._declare(channel)
            await channel.basic_qos(prefetch_count=self._prefetch)
            await channel.basic_consume(queue, partial(self._deliver, channel), consumer_tag=_TAG)

    async def _keep(self, queue: str, on_resume: Callable[[], None] | None) -> None:
        while True:
            await self._broken.wait()
            get_logger().warning("stopped consuming", queue=queue)
            await persist(self._subscribe)
            get_logger().info("consuming again", queue=queue)
            if on_resume:
                on_resume()

    async def _deliver(self, channel: Channel, message: DeliveredMessage) -> None:
        # The library cancels this task when the channel closes, so the work itself must run elsewhere.
        ack = partial(self._ack, channel, message.delivery_tag or 0)
        exchange, key = message.exchange or "", message.routing_key or ""
        self._receive(Delivery(message.body, exchange, key, bool(message.redelivered), ack))

    async def _ack(self, channel: Channel, tag: int) -> None:
        with suppress(Unavailable), self._link.faults():
            await channel.basic_ack(tag, wait=False)

    async def cancel(self) -> None:
        await self._stop_keeping()
        if self._channel and not self._channel.is_closed:
            await quietly(self._channel.basic_cancel(_TAG))

    async def close(self) -> None:
        await self._stop_keeping()
        await self._close_channel()

    async def _stop_keeping(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])

    async def _close_channel(self) -> None:
        if self._channel and not self._channel.is_closed:
            await quietly(self._channel.close())
