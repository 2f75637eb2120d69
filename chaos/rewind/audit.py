"""What the services' own tables say happened, against what the orchestrators' database says after its rewinds.

It asks nothing about what a customer was told, or about locks, since lost commits may undo both.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chaos.audit import BOOKS, FLAGS, Effect, find, is_whole, read_trail, story_of
from chaos.customers import Customer
from chaos.stage import Stage, connect
from sagaflow import Status
from workers.contracts import Wholesale

CODES = ("rewound", "lost", "diverged")
"""The stops that a rewind may leave."""
UNDOES = {"release": "reserve", "refund": "charge", "reject": "open"}

RECORDS = "SELECT id, status, head::json -> 'failure' ->> 'code', parent_id FROM sagaflow.runs"
BEHIND_STOPPED_RUNS = """
    SELECT run_id FROM sagaflow.locks JOIN sagaflow.runs ON id = run_id
    WHERE status = 'pending' AND state = 'waiting' AND key IN (
        SELECT key FROM sagaflow.locks JOIN sagaflow.runs ON id = run_id
        WHERE status = 'stopped' AND state <> 'waiting' GROUP BY key HAVING count(*) >= min(capacity)
    )"""


class Record(NamedTuple):
    status: Status
    code: str | None
    parent: str | None

    def __str__(self) -> str:
        return f"stopped as {self.code}" if self.status is Status.STOPPED else self.status

    @property
    def is_at_rest(self) -> bool:
        return self.status in (Status.COMPLETED, Status.COMPENSATED, Status.STOPPED)


async def read_records(stage: Stage) -> dict[str, Record]:
    async with connect(stage.servers.database_url) as connection:
        return {id: Record(Status(status), *rest) for id, status, *rest in await connection.fetch(RECORDS)}


async def read_blocked(stage: Stage) -> set[str]:
    """The runs that wait for a lock that a stopped run has."""
    async with connect(stage.servers.database_url) as connection:
        return {row[0] for row in await connection.fetch(BEHIND_STOPPED_RUNS)}


async def audit(stage: Stage, customers: Sequence[Customer]) -> list[str]:
    """One line for each effect that is doubled, each record that its effects contradict, and each run that is stuck."""
    records, trail = await read_records(stage), await read_trail(stage)
    problems = [*await find(stage.servers.database_url, FLAGS), *await find(stage.workers_url, BOOKS)]
    for who in customers:
        story = " ".join(effect.what for effect in trail[who.id])
        found = _check(who, records.get(who.id), trail[who.id])
        problems += [f"{who.id} ({who.saga.name}) {problem}: {story}" for problem in found]
    # A parent is stopped for as long as its child is, and the child's own stop is checked.
    excused = {record.parent for record in records.values() if record.status is Status.STOPPED}
    # A run that has to catch up needs its lock for that, even if it is cancelled.
    blocked = {id for id in await read_blocked(stage) if trail[id]}
    for id, record in records.items():
        if id in blocked:
            continue
        is_explained = record.code in CODES or (record.code == "child_stopped" and id in excused)
        if not record.is_at_rest or (record.status is Status.STOPPED and not is_explained):
            problems.append(f"{id} is still {record}")
    return problems


def _check(who: Customer, record: Record | None, effects: list[Effect]) -> Iterator[str]:
    counts, story = Counter(effect.what for effect in effects), story_of(effects)
    most = {"reserve": len(who.lines), **{undo: counts[do] for undo, do in UNDOES.items()}}
    if doubled := [what for what, count in counts.items() if count > most.get(what, 1)]:
        yield f"has too many of {doubled}"
    if record is None:
        if story:
            yield "has effects, and no run"
    elif record.status is Status.COMPLETED and not is_whole(who, record.status, story):
        yield "is completed, with a step undone, missing or repeated"
    elif record.status is Status.COMPENSATED:
        is_confirmed = counts["mail"] and not isinstance(who.order, Wholesale)  # A wholesale order's is its apology.
        if is_confirmed or counts["ship"] or any(counts[do] > counts[undo] for undo, do in UNDOES.items()):
            yield "is compensated, with an effect standing"
