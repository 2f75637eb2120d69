"""The operations of `RunStore` as SQL statements."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.json import Decoder, decode
from msgspec.structs import replace

from sagaflow.core.definition.versions import Live
from sagaflow.core.protocol import damage, wire
from sagaflow.core.protocol.errors import NotFound
from sagaflow.core.protocol.head import Head, Lock
from sagaflow.core.protocol.plan import Kind, Plan
from sagaflow.core.protocol.state import Entry, Origin, RunState, restore
from sagaflow.core.protocol.status import FINAL, Direction, Reason, Status
from sagaflow.core.protocol.structs import UNREADABLE, to_json
from sagaflow.store import faults
from sagaflow.store.inbox import Write
from sagaflow.store.outbox import RESERVED_FOR
from sagaflow.store.runs import BacklogRow, Change, Filter, Overtaken, Saved, SizedRun, Stored, Versions
from sagaflow.store.sql import journal
from sagaflow.store.sql.inbox import record_row
from sagaflow.store.sql.locks import LockChanges, line_of
from sagaflow.store.sql.statements import Row, SerialStatements

T = TypeVar("T")

_COMMANDED = (Kind.STEP, Kind.ROLLBACK)
_HEAD, _PLAN = Decoder(Head), Decoder(Plan)
PLANS_KEPT = 256


class SqlRunStore:
    def __init__(self, statements: SerialStatements, namespace: str) -> None:
        self._statements = statements
        self._namespace = namespace
        self._plans: dict[str, Plan] = {}
        """By id. A stored plan never changes."""

    async def now(self) -> float:
        ((now,),) = await self._statements.fetch("read_clock")
        return float(now)

    async def load(self, ids: Collection[str]) -> dict[str, Stored]:
        found = {}
        for id, revision, _, head, text, *_ in await self._read(dict.fromkeys(ids), math.inf):
            run, entries = await self._rebuild(id, revision, head, text, None)
            found[id] = Stored(run, [note for entry in entries for note in entry.notes])
        return found

    async def refresh(self, known: Mapping[str, SizedRun | None], max_bytes: int) -> dict[str, SizedRun | None]:
        found: dict[str, SizedRun | None] = dict.fromkeys(known)
        for id, revision, after, head, text, head_at, entry_at in await self._read(known, max_bytes):
            if head is None:  # It did not fit in `max_bytes`.
                del found[id]
                continue
            earlier = known[id] if after else None
            run, _ = await self._rebuild(id, revision, head, text, earlier.run if earlier else None)
            found[id] = SizedRun(run, len(text) + (earlier.size if earlier else 0), head_at, entry_at)
        return found

    async def _read(self, known: Mapping[str, SizedRun | None], max_bytes: float) -> Sequence[Row]:
        copies = [copy if copy and not copy.run.damage else None for copy in known.values()]
        uids = [copy.run.origin.uid if copy else "" for copy in copies]
        revisions = [copy.run.revision if copy else 0 for copy in copies]
        times = [copy.entry_at if copy else None for copy in copies]
        arguments = (list(known), uids, revisions, max_bytes, times)
        return await self._statements.fetch("load_runs", self._namespace, *arguments)

    async def _rebuild(
        self, id: str, revision: int, head_text: str, journal_text: str, earlier: RunState | None
    ) -> tuple[RunState, list[Entry]]:
        head, stored = _parsed(_HEAD.decode, head_text), _parsed(journal.parse, f"[{journal_text}]")
        plans = {id: self._plans.get(id) or await self._read_plan(id) for id in journal.plan_ids(stored or ())}
        found = {id: plan or Plan() for id, plan in plans.items()}
        entries = journal.expand(stored or (), earlier.origin if earlier else None, found)
        origin = earlier.origin if earlier else next((entry.origin for entry in entries if entry.origin), None)
        if head is None or stored is None:
            problem = f"its {'journal' if head else 'head'} cannot be read by this release of sagaflow"
        elif None in plans.values():
            problem = "its plan is missing from the table of plans, which a backup must include"
        elif origin is None:
            problem = "its journal lacks the start, probably because the database lost commits"
        elif name := damage.missing_call(run := restore(head, revision, entries, earlier)):
            problem = f'its journal lacks step "{name}", probably because the database lost commits'
        else:
            return run, entries
        if not (rows := await self._statements.fetch("read_run_columns", self._namespace, id)):
            raise NotFound(f'Run "{id}" was deleted while it was being read. Try again.')
        ((uid, saga, version, started_at, labels, status, reason),) = rows
        origin = origin or Origin(id, uid, saga, version, started_at, decode(labels or "{}"), Plan())
        head = head or Head(status=Status(status), updated_at=started_at, reason=reason and Reason(reason))
        return damage.stand_in(origin, head, revision, problem), entries

    async def _read_plan(self, id: str) -> Plan | None:
        rows = await self._statements.fetch("read_plan", id)
        if plan := _parsed(_PLAN.decode, rows[0][0]) if rows else None:
            if len(self._plans) >= PLANS_KEPT:
                self._plans.clear()
            self._plans[id] = plan
        return plan

    async def save(self, changes: Sequence[Change], records: Sequence[Write] = ()) -> dict[str, Saved]:
        rows: list[Row] = [*sorted(map(_row, changes))]
        record_rows: list[Row] = [*sorted(map(record_row, records))]
        locking = [change for change in changes if change.moves_locks]
        if locking or (records and not self._statements.joins_writes):
            written = await self._save_in_transaction(rows, record_rows, locking)
        elif records:
            written = await self._save_in_one_statement(rows, record_rows)
        else:
            written = await self._statements.write("save_runs", self._namespace, rows)
        sizes = {row[0]: len(row[-1] or "") for row in rows}
        saved = {id: Saved(sizes[id], []) for id, _ in written}
        for outbox_id, id in sorted((outbox_id, id) for id, outbox_id in written if outbox_id):
            saved[id].outbox_ids.append(outbox_id)
        return saved

    async def _save_in_one_statement(self, rows: list[Row], records: list[Row]) -> Sequence[Row]:
        columns = (*zip(*rows, strict=True), *zip(*records, strict=True))
        try:
            return await self._statements.fetch("save_runs+with_records", self._namespace, *columns)
        except Exception as error:
            if faults.is_division_by_zero(error):
                raise Overtaken from None
            raise

    async def _save_in_transaction(self, rows: list[Row], records: list[Row], locking: list[Change]) -> Sequence[Row]:
        async with self._statements.serial() as transaction:
            written = await transaction.write("save_runs", self._namespace, rows)
            lines, winners = LockChanges(), {id for id, _ in written}
            if records:
                stored = await transaction.write("write_records", self._namespace, records)
                if len(winners) + len(stored) < len(rows) + len(records):
                    raise Overtaken
            for change in locking:
                if change.run.origin.id in winners:
                    lines.add(change.before, change.run)
            await lines.write(transaction, self._namespace)
        return written

    async def due(
        self, versions: Versions, now: float, limit: int, skip: Collection[str] = ()
    ) -> list[tuple[str, str]]:
        rows = await self._statements.fetch("find_due_runs", self._namespace, _names(versions), now, limit, list(skip))
        return [(saga, id) for saga, id in rows]

    async def granted(self, versions: Versions, limit: int, skip: Collection[str] = ()) -> list[tuple[str, str, int]]:
        rows = await self._statements.fetch("find_grants", self._namespace, _names(versions), limit, list(skip))
        return list(dict.fromkeys((version.partition("/")[0], id, epoch) for version, id, epoch in rows))

    async def line(self, id: str, lock: Lock) -> tuple[list[str], int]:
        front = await self._statements.fetch("read_line", self._namespace, line_of(lock), 10)
        ((ahead,),) = await self._statements.fetch("count_ahead", self._namespace, line_of(lock), id)
        return [holder for holder, state in front if state != "waiting"], ahead

    async def read_backlogs(self) -> list[BacklogRow]:
        return [BacklogRow(*row) for row in await self._statements.fetch("read_backlogs", self._namespace)]

    async def write_backlogs(self, rows: Sequence[BacklogRow]) -> set[str]:
        return {queue for (queue,) in await self._statements.write("write_backlogs", self._namespace, sorted(rows))}

    async def live(self) -> list[Live]:
        return [Live(*row) for row in await self._statements.fetch("count_live_runs", self._namespace)]

    async def sample(self, sagas: Sequence[str]) -> list[str]:
        return [id for (id,) in await self._statements.fetch("sample_runs", self._namespace, list(sagas))]

    async def find(self, wanted: Filter, limit: int) -> list[str]:
        if (wanted.older_than, wanted.newer_than) != (None, None):
            wanted = wanted.at(await self.now())
        labels = to_json(wanted.labels).decode() if wanted.labels else None
        conditions = (wanted.saga, wanted.status, wanted.reason, wanted.step, labels)
        more = (limit, wanted.started_before, wanted.started_after, wanted.live)
        place = (wanted.after, await self._started_at(wanted.after) if wanted.after else None)
        return [id for (id,) in await self._statements.search("list_runs", self._namespace, *conditions, *more, *place)]

    async def _started_at(self, id: str) -> float:
        if not (rows := await self._statements.fetch("read_run_columns", self._namespace, id)):
            raise NotFound(f'There is no run "{id}" to list after. If it has been pruned, begin at the first page.')
        return float(rows[0][3])


def _parsed(parse: Callable[[str], T], text: str) -> T | None:
    try:
        return parse(text)
    except UNREADABLE:
        return None


def _names(versions: Versions) -> list[str]:
    return [f"{saga}/{version}" for saga, version in versions]


def _row(change: Change) -> tuple[Any, ...]:
    """The arguments of save_runs.sql, in order."""
    run, entry, _, for_outbox, follows, era = change
    origin, head = run.origin, run.head
    plan = entry and entry.origin and entry.origin.plan
    is_final = head.status in FINAL
    return (
        origin.id,
        origin.uid,
        origin.saga,
        origin.version,
        to_json(origin.labels).decode() if origin.labels and entry and entry.origin else None,
        origin.started_at,
        run.revision,
        str(head.status),
        head.reason and head.reason.value,
        step.name if not is_final and (step := run.step) else None,
        head.wake_at,
        origin.plan.shape,
        origin.parent and origin.parent.id,
        # An abandoned run that keeps its locks counts as live, so that neither it nor its version is deleted.
        head.updated_at if is_final and not head.locks else None,
        _awaiting(run) if head.flights else None,
        to_json([wire.encode(message).decode() for message in for_outbox]).decode() if for_outbox else None,
        head.updated_at + RESERVED_FOR,
        to_json(replace(head, watchers=()) if is_final else head).decode(),  # Nobody waits for a run that has ended.
        head.updated_at,
        follows,
        era,
        plan and plan.id,
        plan and plan.json,
        entry and journal.encode(entry, origin, head.updated_at),
    )


def _awaiting(run: RunState) -> str | None:
    """The commands in flight, by queue. The broker cannot count them, because one message may hold many.

    The list is empty if the run waits only for children, and None if it waits for no message at all.
    """
    head, has_child = run.head, False
    queues: dict[tuple[str, bool], list[float]] = {}
    for name, flight in head.flights.items():
        if (step := run.origin.plan.find(name)) and step.kind in _COMMANDED:
            urgent = flight.settling or head.direction is Direction.UNDO
            queues.setdefault((step.contract, urgent), []).append(run.calls[name, head.direction].sent_at)
        elif step and step.kind is Kind.CHILD:
            has_child = True
    rows = [(contract, int(urgent), len(times), min(times)) for (contract, urgent), times in queues.items()]
    return to_json(rows).decode() if rows or has_child else None
