"""Taking deliveries: decode them, check where they came from, hand them over, and ack last."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Envelope
from sagaflow.logs import get_logger
from sagaflow.transport.contract import Consumer, Delivery, Transport
from sagaflow.transport.publisher import Publisher
from sagaflow.transport.topology import Route, Topology

OnEnvelopes: TypeAlias = Callable[[list[Any], bool], Awaitable[bool]]
"""Takes a delivery's envelopes and whether it is a redelivery. It returns True once their content is durable, so
that the delivery can be acked, or False to leave the delivery for another process."""

PREFETCH_BYTES = 8 << 20
"""The default for each queue."""
PAUSES_AFTER_ERRORS = (0.2, 1.0)
"""A delivery whose handling raises is tried again after each of these, and then becomes a dead letter."""


class Receiver:
    def __init__(self, transport: Transport, topology: Topology, publisher: Publisher, tasks: Tasks) -> None:
        self._transport = transport
        self._topology = topology
        self._publisher = publisher
        self._tasks = tasks
        self._consumers: list[Consumer] = []

    async def listen(
        self, routes: Sequence[Route], on_envelopes: OnEnvelopes, *, prefetch: int, prefetch_bytes: int = PREFETCH_BYTES
    ) -> None:
        receive = partial(self._receive, routes[0], on_envelopes)
        consumer = await self._transport.consume(routes, receive, prefetch=prefetch, prefetch_bytes=prefetch_bytes)
        self._consumers.append(consumer)

    async def stop(self) -> None:
        await asyncio.gather(*(consumer.cancel() for consumer in self._consumers))

    def _receive(self, route: Route, on_envelopes: OnEnvelopes, delivery: Delivery) -> None:
        self._tasks.spawn(self._take(route, on_envelopes, delivery))

    async def _take(self, route: Route, on_envelopes: OnEnvelopes, delivery: Delivery) -> None:
        for pause in (*PAUSES_AFTER_ERRORS, None):
            try:
                envelopes, unusable = self._read(route, delivery)
                if envelopes and not await on_envelopes(envelopes, delivery.redelivered):
                    return
                break
            except Exception as error:
                get_logger().exception("a message could not be handled", queue=route.queue)
                unusable = [wire.Unreadable(delivery.body, f"handling it raised {describe(error)}")]
            await asyncio.sleep(pause or 0)
        for item in unusable:
            await self._publisher.dead_letter(item, item.reason, Route(delivery.exchange, delivery.key, route.queue))
        # Ack last: if the process dies before this line, the message is delivered again.
        await delivery.ack()

    def _read(self, route: Route, delivery: Delivery) -> tuple[list[Envelope], list[wire.Unreadable]]:
        if delivery.problem:
            return [], [wire.Unreadable(delivery.body, delivery.problem)]
        envelopes, unusable = [], []
        for item in wire.decode(delivery.body):
            if isinstance(item, wire.Unreadable):
                unusable.append(item)
            elif _came_by(proper := self._topology.route(item), delivery, route):
                envelopes.append(item)
            else:
                # Above all, a reply counts only if it came by its own participant's exchange.
                reason = f'this {item.type} must come by exchange "{proper.exchange}" with key "{proper.key}"'
                unusable.append(wire.Unreadable(wire.encode(item), reason))
        return envelopes, unusable


def _came_by(proper: Route, delivery: Delivery, ours: Route) -> bool:
    is_ours = proper.queue == ours.queue if proper.queue else (proper.exchange, proper.key) == (ours.exchange, ours.key)
    return is_ours and proper.exchange == delivery.exchange
