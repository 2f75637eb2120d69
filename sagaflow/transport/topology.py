"""Which exchange, routing key and queue each envelope takes. docs/wire.md lists the names.

Nothing uses the default exchange, so broker permissions can tell who may command a participant and who may
answer for it.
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
    """If not, the queue lives as long as its consumer's connection, and messages for it may be dropped."""
    bounded: bool = False
    """It may never have a consumer, so when it is full its oldest messages are dropped."""
    topic: bool = False


class QueueSpec(NamedTuple):
    """A queue, who consumes it, and the routes into it."""

    kind: Literal["do", "undo", "events", "starts", "triggers", "requests", "replies", "hops"]
    owner: str | None
    """A participant, or None for the orchestrator."""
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
        if isinstance(envelope, Query) and envelope.chained:
            return self.repeats(envelope.saga)
        return self.requests(envelope.saga)

    def _commands(self, contract: str, urgent: bool) -> Route:
        participant, _, step = contract.partition(".")
        lane = "undo" if urgent else "do"
        return Route(f"{self._prefix}.commands.{participant}", f"{lane}.{step}", f"{self._prefix}.{lane}.{contract}")

    def _replies(self, saga: str, contract: str, hops: bool = False) -> Route:
        return self.markers(saga, hops)._replace(exchange=f"{self._prefix}.replies.{contract.partition('.')[0]}")

    def _requests(self, saga: str) -> Route:
        return Route(f"{self._prefix}.requests.{saga}", saga, f"{self._prefix}.requests.{saga}")

    def markers(self, saga: str, hops: bool = False) -> Route:
        """Orchestrators' own way into a saga's queue of replies, or of hops."""
        queue = f"{self._prefix}.{'hops' if hops else 'replies'}.{saga}"
        return Route(f"{self._prefix}.markers", f"hops:{saga}" if hops else saga, queue, bounded=hops)

    def starts(self, saga: str) -> Route:
        """Of a choreographed saga, which its first participant consumes."""
        return Route(f"{self._prefix}.starts.{saga}", saga, f"{self._prefix}.starts.{saga}")

    def repeats(self, saga: str) -> Route:
        """A first participant's way to ask the orchestrator about a run whose start has been repeated."""
        return self.markers(saga, True)._replace(exchange=self.starts(saga).exchange)

    def events(self, name: str) -> Route:
        return Route(f"{self._prefix}.events", name, "", topic=True)

    def subscription(self, participant: str, name: str) -> Route:
        return self.events(name)._replace(queue=f"{self._prefix}.events.{participant}.{name}")

    def trigger(self, saga: str, name: str) -> Route:
        return self.events(name)._replace(queue=f"{self._prefix}.triggers.{saga}:{name}")

    def answers(self, client: str) -> Route:
        return Route(f"{self._prefix}.answers", client, f"{self._prefix}.answers.{client}", durable=False)
