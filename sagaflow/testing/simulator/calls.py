"""What handlers really did, kept apart from what the framework believes."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sagaflow.core.definition.participant import HandlerRole, OwnDatabase
from sagaflow.core.protocol.status import Direction
from sagaflow.store.database import Database, Transaction


@dataclass
class Call:
    """One call of one handler."""

    run_id: str
    step: str
    role: HandlerRole
    attempt: int
    key: str
    transactional: bool
    input: Any
    at: datetime
    """In virtual time."""
    event_id: str | None = None
    """In a subscriber's call, the id of the event. `run_id` is then the event's correlation id."""
    outcome: Literal["running", "done", "rolled_back", "failed", "raised"] = "running"
    """A transactional handler is "done" only once its transaction has committed."""
    result: Any = None
    error: BaseException | None = None
    emitted: tuple[str, ...] = ()
    """The ids of the events that it emitted."""

    @property
    def label(self) -> str:
        return {"action": "", "compensation": "undo ", "reconcile": "reconcile "}[self.role] + self.step


Subject = tuple[str, str, Direction]
"""What a call is for: the id of a run or an event, a step, and a direction."""


def _subject(call: Call) -> Subject:
    return call.event_id or call.run_id, call.step, Direction.UNDO if call.role == "compensation" else Direction.DO


class Ledger:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.effects: list[Call] = []
        """The calls that took effect, in order: each that committed, and the first to return under each key."""
        self.calls_for: dict[Subject, list[Call]] = defaultdict(list)
        self.effects_for: dict[Subject, list[Call]] = defaultdict(list)
        self._keys: set[str] = set()
        self._uncommitted: dict[int, Call] = {}

    def began(self, call: Call) -> None:
        self.calls.append(call)
        self.calls_for[_subject(call)].append(call)

    def returned(self, call: Call, ctx: Any, result: Any) -> None:
        call.result, call.emitted = result, tuple(event.id for event in ctx.emitted)
        if call.transactional:
            call.outcome = "rolled_back"
            self._uncommitted[id(ctx.tx)] = call
        else:
            call.outcome = "done"
            if call.key not in self._keys:
                self._keys.add(call.key)
                self._took_effect(call)

    def _took_effect(self, call: Call) -> None:
        self.effects.append(call)
        self.effects_for[_subject(call)].append(call)

    def watch(self, database: Database | OwnDatabase) -> None:
        """Learn which of the database's transactions commit."""
        begin = database.transaction

        @asynccontextmanager
        async def transaction(**options: Any) -> AsyncIterator[Transaction]:
            async with begin(**options) as inner:
                try:
                    yield inner
                finally:
                    if (call := self._uncommitted.pop(id(inner.connection), None)) and inner.committed:
                        call.outcome = "done"
                        self._took_effect(call)

        database.transaction = transaction  # type: ignore[method-assign]
