"""A participant as one worker runs it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol

from sagaflow.core.definition.app import Middleware
from sagaflow.core.definition.participant import Handler, Participant
from sagaflow.core.engine.rules import Definitions
from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.status import Direction
from sagaflow.process.environment import Publisher, Resources
from sagaflow.store.inbox import Write


class Records(Protocol):
    """The inbox store, or something in front of it that batches."""

    async def read(self, keys: Sequence[str]) -> list[tuple[Record, float]]: ...

    async def write(self, writes: Sequence[Write]) -> list[bool]: ...


@dataclass
class RunningParticipant:
    participant: Participant
    state: Any
    sagas: Definitions
    resources: Resources
    records: Records
    publisher: Publisher
    threads: Executor
    middleware: Middleware | None
    tokens: Iterator[str] = field(init=False)
    """Names for claims."""

    def __post_init__(self) -> None:
        self.tokens = map(f"{self.resources.mint()}-{{}}".format, count())

    def handler(self, command: Command) -> Handler | None:
        undo = command.direction is Direction.UNDO
        return self.participant.handlers.get((command.contract, "compensation" if undo else "action"))

    def reconciler(self, command: Command) -> Handler | None:
        undo = command.direction is Direction.UNDO
        return None if undo else self.participant.handlers.get((command.contract, "reconcile"))
