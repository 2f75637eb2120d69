"""Lists the exchanges, queues and bindings that routes need, to declare over AMQP or to export as definitions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sagaflow.transport.topology import Route

DELIVERY_LIMIT = 100
"""How often the broker may redeliver a message before it dead-letters the message.

Sagaflow never requeues, so a message is redelivered only when its consumer is lost. Workers detect a command that
keeps crashing them long before this limit.
"""
BOUNDED_BYTES = 1 << 30
DEAD_DELIVERY_LIMIT = 2**31 - 1
"""The dead-letter queue needs a practically unlimited delivery count, because every read counts as a delivery.

The value is not -1, because that means "no limit" only from RabbitMQ 4.0 on.
"""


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
    """Yield what the routes need, in an order in which it can be declared. Consumers declare transient queues."""
    for route in routes:
        # Only a topic exchange lets permissions say which keys a user may publish.
        yield Exchange(route.exchange, "topic" if route.topic else "direct")
        if route.durable and route.queue:
            if route != dead:
                yield from parts([dead], dead)
            yield Queue(route.queue, tuple(arguments(route, dead).items()))
            yield Binding(route.exchange, route.key, route.queue)


def arguments(route: Route, dead: Route) -> dict[str, str | int]:
    """Return a queue's arguments. They must never change, because the broker rejects a redeclaration that differs."""
    if route == dead:
        return {"x-queue-type": "quorum", "x-delivery-limit": DEAD_DELIVERY_LIMIT}
    # A bounded queue does not dead-letter what it drops, or the dead-letter queue would grow without limit instead.
    if route.bounded:
        return {"x-queue-type": "quorum", "x-delivery-limit": DELIVERY_LIMIT, "x-max-length-bytes": BOUNDED_BYTES}
    return {
        "x-queue-type": "quorum",
        "x-delivery-limit": DELIVERY_LIMIT,
        "x-dead-letter-exchange": dead.exchange,
        "x-dead-letter-routing-key": dead.key,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # Without it, the broker falls back to at-most-once.
    }
