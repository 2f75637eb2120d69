"""What must exist on the broker for a route, as data: to be declared over AMQP, or written out as definitions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sagaflow.transport.topology import Route

DELIVERY_LIMIT = 100
"""Sagaflow never requeues, so only a lost consumer counts. Workers find a poisonous command long before this."""
BOUNDED_BYTES = 1 << 30
DEAD_DELIVERY_LIMIT = 2**31 - 1
"""Looking at a dead letter counts as a delivery. Before RabbitMQ 4.0, -1 does not mean "no limit"."""


class Exchange(NamedTuple):
    name: str
    type: str


class Queue(NamedTuple):
    name: str
    arguments: tuple[tuple[str, str | int], ...]


class Binding(NamedTuple):
    exchange: str
    key: str
    queue: str


def parts(routes: Sequence[Route], dead: Route) -> Iterator[Exchange | Queue | Binding]:
    """In the order that they can be made. A transient queue is left to its consumer."""
    for route in routes:
        # Only a topic exchange lets permissions say which keys a user may publish.
        yield Exchange(route.exchange, "topic" if route.topic else "direct")
        if route.durable and route.queue:
            if route != dead:
                yield from parts([dead], dead)
            yield Queue(route.queue, tuple(arguments(route, dead).items()))
            yield Binding(route.exchange, route.key, route.queue)


def arguments(route: Route, dead: Route) -> dict[str, str | int]:
    """These are for good: the broker refuses to declare an existing queue with other arguments."""
    if route == dead:
        return {"x-queue-type": "quorum", "x-delivery-limit": DEAD_DELIVERY_LIMIT}
    if route.bounded:  # No dead letters: they would be as unbounded as the queue is meant not to be.
        return {"x-queue-type": "quorum", "x-delivery-limit": DELIVERY_LIMIT, "x-max-length-bytes": BOUNDED_BYTES}
    return {
        "x-queue-type": "quorum",
        "x-delivery-limit": DELIVERY_LIMIT,
        "x-dead-letter-exchange": dead.exchange,
        "x-dead-letter-routing-key": dead.key,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # Without it, the broker falls back to at-most-once.
    }
