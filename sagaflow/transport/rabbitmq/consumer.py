"""Consuming one queue on its own channel. Whatever breaks, it starts again on a new channel."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from aiormq import Channel
from aiormq.abc import DeliveredMessage

from sagaflow.concurrency.outage import retry_after_any_error
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.logs import get_logger
from sagaflow.transport.contract import Delivery
from sagaflow.transport.rabbitmq.acks import Acks
from sagaflow.transport.rabbitmq.frames import UNREADABLE
from sagaflow.transport.rabbitmq.link import Link, observe, quietly
from sagaflow.transport.rabbitmq.prefetch import Prefetch
from sagaflow.transport.topology import Route

CHECK_EVERY = 5.0
RESIZE_TIMEOUT = 10.0


class Consumer:
    _bind: Callable[[], Awaitable[object]]

    def __init__(
        self,
        link: Link,
        route: Route,
        declare: Callable[[], Awaitable[None]],
        receive: Callable[[Delivery], None],
        prefetch: Prefetch,
    ) -> None:
        self._link = link
        self._route = route
        self._declare = declare
        self._receive = receive
        self._prefetch = prefetch
        self._channel: Channel | None = None
        self._acks: Acks | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._broken = asyncio.Event()
        self._queue = route.queue
        self._tag = ""
        self._resizing: asyncio.Task[None] | None = None
        self.is_consuming = False

    async def start(self, on_resume: Callable[[], None] | None) -> None:
        await self._link.insist(self._subscribe)
        self._keeper = asyncio.create_task(self._keep(on_resume))

    async def _subscribe(self) -> None:
        if self._resizing:
            self._resizing.cancel()
        await self._close_channel(0.2)
        await self._declare()
        broken = self._broken = asyncio.Event()
        channel = self._channel = await self._link.channel()
        acks = self._acks = Acks(self._link, channel, self._prefetch)
        channel.closing.add_done_callback(observe)
        channel.closing.add_done_callback(lambda _: broken.set())
        channel.on_consumer_cancel_callbacks.add(lambda _frame: broken.set())
        route, queue = self._route, self._route.queue
        with self._link.faults():
            if not route.durable:
                queue += f".{secrets.token_hex(4)}"  # The broker may not have noticed yet that the last one is dead.
                await channel.queue_declare(queue, exclusive=True, arguments={"x-queue-type": "classic"})
                self._bind = partial(channel.queue_bind, queue, route.exchange, route.key)
                await self._bind()
            self._queue = queue
            await self._consume(channel, acks)
        self.is_consuming = True

    async def _consume(self, channel: Channel, acks: Acks) -> None:
        self._tag = f"sagaflow-{secrets.token_hex(4)}"
        await channel.basic_qos(prefetch_count=self._prefetch.count)
        await channel.basic_consume(self._queue, partial(self._deliver, acks), consumer_tag=self._tag)

    async def _keep(self, on_resume: Callable[[], None] | None) -> None:
        while True:
            await (self._broken.wait() if self._route.durable else self._watch())
            self.is_consuming = False
            get_logger().warning("stopped consuming", queue=self._route.queue)
            await retry_after_any_error(partial(self._link.insist, self._subscribe))
            get_logger().info("consuming again", queue=self._route.queue)
            if on_resume:
                on_resume()

    async def _watch(self) -> None:
        """A cluster that has lost or regained a node can drop a transient queue without telling its consumer."""
        pause = 0.5
        while not self._broken.is_set():
            try:
                await asyncio.wait_for(self._broken.wait(), pause)
            except TimeoutError:
                with suppress(Unavailable), self._link.faults():  # A refusal closes the channel, which ends the loop.
                    await self._bind()
                pause = min(2 * pause, CHECK_EVERY)

    async def _deliver(self, acks: Acks, message: DeliveredMessage) -> None:
        # The library cancels this task when the channel closes, so the work itself must run elsewhere.
        acks.expect(tag := message.delivery_tag or 0)
        self._prefetch.observe(len(message.body))
        self._receive(delivery(message, partial(self._ack, acks, tag)))
        self._review_prefetch(acks)

    async def _ack(self, acks: Acks, tag: int) -> None:
        await acks.finish(tag)
        self._review_prefetch(acks)

    def _review_prefetch(self, acks: Acks) -> None:
        may_resize = self.is_consuming and acks is self._acks and (self._resizing is None or self._resizing.done())
        if may_resize and self._channel and (count := self._prefetch.wanted(acks.unfinished)) != self._prefetch.count:
            self._prefetch.count = count
            self._resizing = asyncio.create_task(self._resize(self._channel, acks, self._broken))

    async def _resize(self, channel: Channel, acks: Acks, broken: asyncio.Event) -> None:
        """A prefetch holds for the life of a consumer. So start another, and then cancel the old one."""
        old_tag = self._tag
        try:
            with self._link.faults():
                async with asyncio.timeout(RESIZE_TIMEOUT):
                    await self._consume(channel, acks)
                    await channel.basic_cancel(old_tag)
        except Unavailable:
            broken.set()

    async def cancel(self) -> None:
        await self._stop_keeping()
        if self._channel and not self._channel.is_closed:
            await quietly(self._channel.basic_cancel(self._tag))

    async def close(self) -> None:
        await self._stop_keeping()
        if self._acks:
            await quietly(self._acks.close())
        await self._close_channel()

    async def _stop_keeping(self) -> None:
        self.is_consuming = False
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        if self._resizing:
            await quietly(self._resizing)

    async def _close_channel(self, timeout: float = 2) -> None:
        channel, self._channel = self._channel, None
        if channel and not channel.is_closed:
            await quietly(channel.close(), timeout)


def delivery(message: DeliveredMessage, ack: Callable[[], Coroutine[Any, Any, None]]) -> Delivery:
    headers = message.header.properties.headers or {}
    found = Delivery(
        message.body, message.exchange or "", message.routing_key or "", bool(message.redelivered), ack, headers
    )
    if UNREADABLE in headers:
        found.problem = f"its AMQP properties cannot be decoded, and are dropped: {headers[UNREADABLE]!s}"
    return found
