"""Which exchange, routing key and queue each envelope takes. docs/wire.md lists the names.

Nothing uses the default exchange, so broker permissions can tell who may command a participant and who may
answer for it.
"""

from functools import lru_cache
from typing import NamedTuple

from sagaflow.core.messages import Answer, Command, Envelope, Marker, Reply
from sagaflow.core.state import Direction


class Route(NamedTuple):
    exchange: str
    key: str
    queue: str
    durable: bool = True
    """If not, the queue lives as long as its consumer's connection, and messages for it may be dropped."""


def is_urgent(command: Command) -> bool:
    """Settles and compensations have their own queue, so that they overtake a backlog of actions."""
    return command.settle or command.direction is Direction.UNDO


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
            return self.replies(envelope.saga, envelope.contract)
        if isinstance(envelope, Answer):
            return self.answers(envelope.client)
        if isinstance(envelope, Marker):
            return self.markers(envelope.saga)
        return self.requests(envelope.saga)

    def _commands(self, contract: str, urgent: bool) -> Route:
        participant, _, step = contract.partition(".")
        lane = "undo" if urgent else "do"
        return Route(f"{self._prefix}.commands.{participant}", f"{lane}.{step}", f"{self._prefix}.{lane}.{contract}")

    def _replies(self, saga: str, contract: str) -> Route:
        return self.markers(saga)._replace(exchange=f"{self._prefix}.replies.{contract.partition('.')[0]}")

    def _requests(self, saga: str) -> Route:
        return Route(f"{self._prefix}.requests.{saga}", saga, f"{self._prefix}.requests.{saga}")

    def markers(self, saga: str) -> Route:
        return Route(f"{self._prefix}.markers", saga, f"{self._prefix}.replies.{saga}")

    def answers(self, client: str) -> Route:
        return Route(f"{self._prefix}.answers", client, f"{self._prefix}.answers.{client}", durable=False)
