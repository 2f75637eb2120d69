"""Going through a queue without using up its messages.

AMQP cannot peek. A message that is taken and put back counts against the queue's delivery limit, which a policy can
lower unseen, and past that limit the broker drops it. So a message is renewed instead of being put back: a copy is
published, which starts a new count, and the original is acked once the broker has confirmed the copy.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from aiormq import Channel, spec
from pamqp import encode

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.logs import get_logger
from sagaflow.transport.contract import Delivery
from sagaflow.transport.rabbitmq.acks import ack
from sagaflow.transport.rabbitmq.consumer import delivery
from sagaflow.transport.rabbitmq.link import Link

KEEPS_ORDER_UP_TO = 1000
"""Copies go to the back. To keep the order, the messages that were not read follow them, if there are this few."""
RENEW_AT_ONCE = 32
RENEW_TIMEOUT = 10.0
_COUNTERS = ("x-delivery-count", "x-acquired-count")


class Browser:
    """One pass through a queue, on a channel of its own. What it has not acked goes back when that is closed."""

    def __init__(
        self,
        link: Link,
        channel: Channel,
        queue: str,
        count: int,
        publish: Callable[[bytes, Mapping[str, Any]], Awaitable[None]],
    ) -> None:
        self._link = link
        self._channel = channel
        self._queue = queue
        self._publish = publish
        self._unread = count
        self._to_renew: dict[int, Delivery] = {}
        self._is_renewing = True
        self.removed = 0

    async def next(self) -> Delivery | None:
        if len(self._to_renew) >= RENEW_AT_ONCE:
            await self._renew()
        if not self._unread:
            return None
        message = await self._channel.basic_get(self._queue)
        if isinstance(message.delivery, spec.Basic.GetEmpty):
            return None
        self._unread -= 1
        found = delivery(message, partial(self._remove, tag := message.delivery_tag or 0))
        if self._is_renewing:
            self._to_renew[tag] = found
        return found

    async def finish(self) -> None:
        while self._is_renewing and self._unread <= KEEPS_ORDER_UP_TO and await self.next():
            pass
        await self._renew()

    async def _remove(self, tag: int) -> None:
        self._to_renew.pop(tag, None)
        self.removed += 1
        await ack(self._link, self._channel, tag)

    async def _renew(self) -> None:
        """A failure does not end the pass, because discarding dead letters may be what frees a full broker."""
        batch, self._to_renew = self._to_renew, {}
        if not all(await asyncio.gather(*(self._replace(tag, found) for tag, found in batch.items()))):
            self._is_renewing = False
            get_logger().warning(
                "the broker is not taking copies, so each look counts against any delivery-limit policy",
                queue=self._queue,
            )

    async def _replace(self, tag: int, found: Delivery) -> bool:
        headers = {name: _writable(value) for name, value in found.headers.items() if name not in _COUNTERS}
        try:
            async with asyncio.timeout(RENEW_TIMEOUT):
                await self._publish(found.body, headers)
        except (Unavailable, TimeoutError):
            return False
        await ack(self._link, self._channel, tag)
        return True


def _writable(value: Any) -> Any:
    """The library reads some values that it cannot write, such as text that is not UTF-8."""
    try:
        encode.encode_table_value(value)
    except (TypeError, ValueError):
        return str(value)
    return value
