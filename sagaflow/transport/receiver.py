"""Taking deliveries: decode, check where they came from, hand over, and ack last."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol import wire
from sagaflow.transport.contract import Consumer, Delivery, Transport
from sagaflow.transport.publisher import BrokerPublisher
from sagaflow.transport.topology import Route, Topology

OnEnvelopes: TypeAlias = Callable[[list[Any], bool], Awaitable[bool]]
"""Takes envelopes and whether they were redelivered. Returns False to leave them for another process."""


class Receiver:
    def __init__(self, transport: Transport, topology: Topology, publisher: BrokerPublisher, tasks: Tasks) -> None:
        self._transport = transport
        self._topology = topology
        self._publisher = publisher
        self._tasks = tasks
        self._consumers: list[Consumer] = []

    async def listen(self, routes: Sequence[Route], on_envelopes: OnEnvelopes, *, prefetch: int) -> None:
        receive = partial(self._receive, routes[0], on_envelopes)
        self._consumers.append(await self._transport.consume(routes, receive, prefetch=prefetch))

    async def stop(self) -> None:
        await asyncio.gather(*(consumer.cancel() for consumer in self._consumers))

    def _receive(self, route: Route, on_envelopes: OnEnvelopes, delivery: Delivery) -> None:
        self._tasks.spawn(self._take(route, on_envelopes, delivery))

    async def _take(self, route: Route, on_envelopes: OnEnvelopes, delivery: Delivery) -> None:
        good, bad = [], []
        for item in (
            [wire.Unreadable(delivery.body, delivery.problem)] if delivery.problem else wire.decode(delivery.body)
        ):
            if isinstance(item, wire.Unreadable):
                bad.append(item)
            elif not _came_by(proper := self._topology.route(item), delivery, route):
                # Above all, a reply counts only if it came by its own participant's exchange.
                reason = f'this {item.type} must come by exchange "{proper.exchange}" with key "{proper.key}"'
                bad.append(wire.Unreadable(wire.encode(item), reason))
            else:
                good.append(item)
        if good and not await on_envelopes(good, delivery.redelivered):
            return
        for item in bad:
            await self._publisher.dead_letter_body(
                item.body, Route(delivery.exchange, delivery.key, route.queue), item.reason
            )
        # Ack last: if the process dies before this line, the message is delivered again.
        await delivery.ack()


def _came_by(proper: Route, delivery: Delivery, ours: Route) -> bool:
    is_ours = proper.queue == ours.queue if proper.queue else (proper.exchange, proper.key) == (ours.exchange, ours.key)
    return is_ours and proper.exchange == delivery.exchange
