"""A participant as one worker runs it."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from sagaflow.core.definition.app import Middleware
from sagaflow.core.definition.event_names import EventNames
from sagaflow.core.definition.participant import Handler, OwnDatabase, Participant
from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.status import Direction
from sagaflow.process.environment import Resources
from sagaflow.store.database import Database
from sagaflow.store.inbox import Records
from sagaflow.transport.publisher import Publisher
from sagaflow.worker.choreography import Choreographer


@dataclass
class RunningParticipant:
    definition: Participant
    state: Any
    """What its lifespan yielded."""
    resources: Resources
    records: Records
    publisher: Publisher
    choreographer: Choreographer
    threads: Executor
    middleware: Middleware | None
    event_names: EventNames
    connections: AbstractAsyncContextManager[object]
    """A transaction waits for this, if no pool of sagaflow's limits how many are open."""
    tokens: Iterator[str] = field(init=False)
    """A unique name for each claim."""

    def __post_init__(self) -> None:
        self.tokens = map(f"{self.resources.mint()[-8:]}-{{}}".format, count())

    @property
    def transactions(self) -> Database | OwnDatabase:
        return self.definition.db or self.resources.database

    def takes_snapshot(self, handler: Handler | None) -> bool:
        return handler is not None and handler.transactional and self.transactions.takes_snapshot(handler.isolation)

    def handler(self, command: Command) -> Handler | None:
        undo = command.direction is Direction.UNDO
        return self.definition.handlers.get((command.contract, "compensation" if undo else "action"))

    def reconciler(self, command: Command) -> Handler | None:
        undo = command.direction is Direction.UNDO
        return None if undo else self.definition.handlers.get((command.contract, "reconcile"))
