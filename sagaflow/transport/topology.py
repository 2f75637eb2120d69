"""Maps each envelope to its exchange, routing key and queue. docs/wire.md lists the names.

Nothing uses the default exchange, so broker permissions can control who may send commands to a participant and who
may send its replies.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

from sagaflow.core.protocol.messages import (
    Answer,
    ChildReport,
    Command,
    Envelope,
    Event,
    Marker,
    Pace,
    Query,
    Reply,
    Start,
)
from sagaflow.core.protocol.status import Direction


class Route(NamedTuple):
    exchange: str
    key: str
    queue: str
    """Empty for an event, which goes to whichever queues are bound to its key."""
    durable: bool = True
    """If False, the queue lasts only as long as its consumer's connection, and messages for it may be dropped."""
    bounded: bool = False
    """If True, the queue drops its oldest messages when it is full. This is for queues that may have no consumer."""
    topic: bool = False
    expendable: bool = False
    """If True, a message that its queue refuses is dropped. A policy can make a bounded queue refuse when full."""


class QueueSpec(NamedTuple):
    """A queue, who consumes it, and the routes into it."""

    kind: Literal["do", "undo", "events", "starts", "triggers", "requests", "replies", "hops"]
    owner: str | None
    """The name of the participant that consumes the queue, or None if the orchestrator does."""
    subject: str
    """The contract of a step or subscription, or the name of a saga."""
    routes: tuple[Route, ...]


def is_urgent(command: Command) -> bool:
    """Settles and compensations have their own queue, so that they overtake a backlog of actions."""
    return command.settle or bool(command.hold) or command.direction is Direction.UNDO


class Topology:
    def __init__(self, namespace: str) -> None:
        self._prefix = namespace
        self.dead = Route(f"{namespace}.dead", "dead", f"{namespace}.dead")
        self.commands = lru_cache(4096)(self._commands)
        self.replies = lru_cache(4096)(self._replies)
        self.requests = lru_cache(4096)(self._requests)
        self.answers = lru_cache(4096)(self._answers)
        self.events = lru_cache(4096)(self._events)

    def route(self, envelope: Envelope) -> Route:
        if isinstance(envelope, Command):
            return self.commands(envelope.contract, is_urgent(envelope))
        if isinstance(envelope, Reply):
            return self.replies(envelope.saga, envelope.contract, bool(envelope.chained))
        if isinstance(envelope, (Answer, Pace)):
            return self.answers(envelope.client)
        if isinstance(envelope, Event):
            return self.events(envelope.name)
        if isinstance(envelope, Marker) and envelope.behind != "requests":
            return self.markers(envelope.saga, envelope.behind == "hops")
        if isinstance(envelope, ChildReport):
            return self.markers(envelope.saga)
        if isinstance(envelope, Start) and envelope.choreographed:
            return self.starts(envelope.saga)
        if isinstance(envelope, Start) and envelope.checked == "hops":
            return self.markers(envelope.saga, hops=True)
        if isinstance(envelope, Query) and envelope.chained:
            return self.repeats(envelope.saga)
        return self.requests(envelope.saga)

    def _commands(self, contract: str, urgent: bool) -> Route:
        participant, _, step = contract.partition(".")
        lane = "undo" if urgent else "do"
        return Route(f"{self._prefix}.commands.{participant}", f"{lane}.{step}", f"{self._prefix}.{lane}.{contract}")

    def _replies(self, saga: str, contract: str, hops: bool = False) -> Route:
        exchange = f"{self._prefix}.replies.{contract.partition('.')[0]}"
        return self.markers(saga, hops)._replace(exchange=exchange, expendable=hops)

    def _requests(self, saga: str) -> Route:
        return Route(f"{self._prefix}.requests.{saga}", saga, f"{self._prefix}.requests.{saga}")

    def markers(self, saga: str, hops: bool = False) -> Route:
        """Return the route by which orchestrators publish to a saga's reply queue.

        With `hops`, the route leads to the queue in which a choreography's participants report its progress.
        """
        queue = f"{self._prefix}.{'hops' if hops else 'replies'}.{saga}"
        return Route(f"{self._prefix}.markers", f"hops:{saga}" if hops else saga, queue, bounded=hops)

    def starts(self, saga: str) -> Route:
        """Return the route for the start messages of a choreographed saga, which its first participant consumes."""
        return Route(f"{self._prefix}.starts.{saga}", saga, f"{self._prefix}.starts.{saga}")

    def repeats(self, saga: str) -> Route:
        """Return the route by which a choreography's first participant asks the orchestrator about a repeated start."""
        return self.markers(saga, True)._replace(exchange=self.starts(saga).exchange, expendable=True)

    def _events(self, name: str) -> Route:
        return Route(f"{self._prefix}.events", name, "", topic=True)

    def subscription(self, participant: str, name: str) -> Route:
        return self.events(name)._replace(queue=f"{self._prefix}.events.{participant}.{name}")

    def trigger(self, saga: str, name: str) -> Route:
        return self.events(name)._replace(queue=f"{self._prefix}.triggers.{saga}:{name}")

    def _answers(self, client: str) -> Route:
        return Route(f"{self._prefix}.answers", client, f"{self._prefix}.answers.{client}", durable=False)
