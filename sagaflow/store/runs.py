"""The orchestrator's record of runs: a small head that is replaced, and a journal that only grows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from sagaflow.core.definition.versions import Live
from sagaflow.core.protocol.head import Head, Lock
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import Entry, Note, RunState, restore
from sagaflow.core.protocol.status import FINAL, Direction
from sagaflow.store.database import Database
from sagaflow.store.sql.locks import LockChanges, line_of
from sagaflow.store.sql.statements import Row

_COMMANDED = (Kind.STEP, Kind.ROLLBACK)
_HEAD = TypeAdapter(Head)
_ENTRY = TypeAdapter(Entry)
_ENTRIES = TypeAdapter(list[Entry])


class Stored(NamedTuple):
    run: RunState
    history: list[Note]
    size: int
    """Of its journal, in characters."""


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
    live: bool = False
    """Only runs that have not ended."""


class Change(NamedTuple):
    run: RunState
    entry: Entry | None
    before: Head | None = None


class RunStore:
    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace

    async def load(self, ids: Collection[str]) -> dict[str, Stored]:
        found = {}
        for id, revision, head, journal in await self._database.fetch("load_runs", self._namespace, list(ids)):
            entries = _ENTRIES.validate_json(f"[{journal}]")
            history = [note for entry in entries for note in entry.notes]
            found[id] = Stored(restore(_HEAD.validate_json(head), revision, entries), history, len(journal))
        return found

    async def save(self, changes: Sequence[Change]) -> dict[str, int]:
        """Store each run that is one revision ahead of its row. Return their ids, with what each journal grew by."""
        rows = sorted(_row(change.run, change.entry) for change in changes)
        if locking := [change for change in changes if moves_locks(change)]:
            async with self._database.serial() as session:
                saved = await session.write("save_runs", self._namespace, rows)
                lines = LockChanges()
                for run, _, before in locking:
                    if run.origin.id in saved:
                        lines.add(before, run)
                await lines.write(session, self._namespace)
        else:
            saved = await self._database.write("save_runs", self._namespace, rows)
        return {row[0]: len(row[-1] or "") for row in rows if row[0] in saved}

    async def due(self, versions: Iterable[tuple[str, int]], now: float, limit: int) -> list[str]:
        """The runs of these sagas and versions whose time to wake has come, longest overdue first."""
        names = [f"{saga}/{version}" for saga, version in versions]
        return _ids(await self._database.fetch("find_due_runs", self._namespace, names, now, limit))

    async def granted(self, versions: Iterable[tuple[str, int]], limit: int) -> list[tuple[str, int]]:
        """The id and epoch of each run that has reached the front of its lines, and has not been told."""
        names = [f"{saga}/{version}" for saga, version in versions]
        return list(
            dict.fromkeys(
                (id, epoch) for id, epoch in await self._database.fetch("find_grants", self._namespace, names, limit)
            )
        )

    async def line(self, id: str, lock: Lock) -> tuple[list[str], int]:
        """Who holds a lock, as far as the first ten, and how many runs are ahead of this one."""
        front = await self._database.fetch("read_line", self._namespace, line_of(lock), 10)
        ((ahead,),) = await self._database.fetch("count_ahead", self._namespace, line_of(lock), id)
        return [holder for holder, state in front if state != "waiting"], ahead

    async def live(self) -> list[Live]:
        return [Live(*row) for row in await self._database.fetch("count_live_runs", self._namespace)]

    async def find(self, wanted: Filter, limit: int) -> list[str]:
        """The ids of matching runs, newest first."""
        labels = to_json(wanted.labels).decode() if wanted.labels else None
        conditions = (wanted.saga, wanted.status, wanted.reason, wanted.step, labels)
        more = (limit, wanted.started_before, wanted.started_after, wanted.live)
        return _ids(await self._database.fetch("list_runs", self._namespace, *conditions, *more))


def moves_locks(change: Change) -> bool:
    head, before = change.run.head, change.before
    return (head.locks, head.queued) != ((before.locks, before.queued) if before else (None, None))


def _ids(rows: Sequence[Row]) -> list[str]:
    return [row[0] for row in rows]


def _row(run: RunState, entry: Entry | None) -> tuple[Any, ...]:
    origin, head, step = run.origin, run.head, run.step
    return (
        origin.id,
        origin.uid,
        origin.saga,
        origin.version,
        to_json(origin.labels).decode() if origin.labels and run.revision == 1 else None,
        origin.started_at,
        run.revision,
        str(head.status),
        head.reason and head.reason.value,
        step.name if step and head.status not in FINAL else None,
        head.wake_at,
        origin.plan.shape,
        origin.parent and origin.parent.id,
        head.updated_at if head.status in FINAL else None,
        _awaiting(run) if head.flights else None,
        _HEAD.serializer.to_json(head, exclude_none=True).decode(),
        entry and _ENTRY.serializer.to_json(entry, exclude_none=True).decode(),
    )


def _awaiting(run: RunState) -> str | None:
    """For counting commands, which packs hide from the broker's own figures."""
    head, queues = run.head, dict[tuple[str, bool], list[float]]()
    for name, flight in head.flights.items():
        if (step := run.origin.plan.find(name)) and step.kind in _COMMANDED:
            urgent = flight.settling or head.direction is Direction.UNDO
            queues.setdefault((step.contract, urgent), []).append(run.calls[name, head.direction].sent_at)
    rows = [(contract, int(urgent), len(times), min(times)) for (contract, urgent), times in queues.items()]
    return to_json(rows).decode() if rows else None
