"""The operations on stored runs. A run is a small head that is replaced, and a journal that only grows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeAlias

from sagaflow.core.definition.versions import Live
from sagaflow.core.protocol.head import Head, Lock
from sagaflow.core.protocol.messages import Envelope
from sagaflow.core.protocol.state import Entry, Note, RunState
from sagaflow.store.inbox import Write

Versions: TypeAlias = Collection[tuple[str, int]]
"""Each is the name of a saga and one of its versions."""


class Stored(NamedTuple):
    run: RunState
    history: list[Note]


class SizedRun(NamedTuple):
    run: RunState
    size: int
    """The length of its journal, which stands for the memory that it takes."""
    head_at: float | None = None
    entry_at: float | None = None
    """When its head and its last journal entry were written, which shows whether they are the ones on record.

    The revision does not show that, because a database that has lost commits gives out their revisions again.
    """


class Change(NamedTuple):
    """One transition of one run, to be stored whole or not at all."""

    run: RunState
    entry: Entry | None
    before: Head | None = None
    for_outbox: Sequence[Envelope] = ()
    follows: float | None = None
    """The `head_at` of the copy that it was made from. If it is given, the row must still have it."""
    era: float | None = None
    """If it is given and is not the saga's present era, `save` stores nothing at all and raises `Unavailable`."""

    @property
    def moves_locks(self) -> bool:
        head, before = self.run.head, self.before
        return (head.locks, head.queued) != ((before.locks, before.queued) if before else (None, None))


class Overtaken(Exception):
    """One of several writes that stand or fall together has lost."""


class Saved(NamedTuple):
    size: int
    """How much the journal grew."""
    outbox_ids: list[int]
    """The row of each message in `for_outbox`, in order."""


class BacklogRow(NamedTuple):
    queue: str
    revision: int
    json: str


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Runs match if they meet every condition that is given."""

    saga: str | None = None
    status: str | None = None
    reason: str | None = None
    step: str | None = None
    labels: Mapping[str, str] | None = None
    started_before: float | None = None
    started_after: float | None = None
    older_than: float | None = None
    newer_than: float | None = None
    """Both are in seconds before the database's present time."""
    live: bool = False
    """Only runs that have not ended."""
    after: str | None = None
    """Only runs that come after the one with this id, in a list that has the newest first."""

    def at(self, now: float) -> "Filter":
        """The same filter, with its ages turned into times."""
        before, after = self.started_before, self.started_after
        if self.older_than is not None:
            before = min(max(now - self.older_than, 1), math.inf if before is None else before)
        if self.newer_than is not None:
            after = max(now - self.newer_than, after or 1)
        return replace(self, started_before=before, started_after=after, older_than=None, newer_than=None)


class RunStore(Protocol):
    async def now(self) -> float:
        """The database's time, in seconds since 1970. Every stored time is by this clock."""

    async def load(self, ids: Collection[str]) -> dict[str, Stored]:
        """Those of the runs that exist, each with its history. Here and in `refresh`, see `RunState.damage`."""

    async def refresh(self, known: Mapping[str, SizedRun | None], max_bytes: int) -> dict[str, SizedRun | None]:
        """Bring the caller's copies of runs up to date, reading only the journal entries that each one lacks.

        A value of None means no copy in `known`, and no such run in the result. Runs are read in order until
        `max_bytes` have been read. The others are left out of the result, and the first never is.
        """

    async def save(self, changes: Sequence[Change], records: Sequence[Write] = ()) -> dict[str, Saved]:
        """Store each change whose run is one revision ahead of its row, and return those by run id.

        With inbox records, it stores everything or raises `Overtaken`.
        """

    async def due(
        self, versions: Versions, now: float, limit: int, skip: Collection[str] = ()
    ) -> list[tuple[str, str]]:
        """The saga and id of each run whose time to wake has come, longest overdue first."""

    async def granted(self, versions: Versions, limit: int, skip: Collection[str] = ()) -> list[tuple[str, str, int]]:
        """The saga, id and epoch of each run that is at the front of its lines for locks, and has not been told."""

    async def line(self, id: str, lock: Lock) -> tuple[list[str], int]:
        """The first ten runs that hold the lock, and how many runs are ahead of this one in its line."""

    async def read_backlogs(self) -> list[BacklogRow]:
        """What the orchestrators know of each queue of commands."""

    async def write_backlogs(self, rows: Sequence[BacklogRow]) -> set[str]:
        """Store each one that is one revision ahead of its row, and return their queues."""

    async def live(self) -> list[Live]:
        """How many runs of each version have not ended."""

    async def sample(self, sagas: Sequence[str]) -> list[str]:
        """The id of one run, ended or not, for each version and list of steps that these sagas have on record."""

    async def find(self, wanted: Filter, limit: int) -> list[str]:
        """The ids of matching runs, newest first."""
