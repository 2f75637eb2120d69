"""Queries on the record of runs. They need only the database."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from sagaflow.core.definition.run_view import Run
from sagaflow.core.protocol.errors import NotFound
from sagaflow.core.protocol.keys import idempotency_key, record_key
from sagaflow.core.protocol.report import Report, StepStatus, report
from sagaflow.core.protocol.state import RunState, StepCall
from sagaflow.core.protocol.status import FINAL, Cancel, Failure, Reason, Status
from sagaflow.store.runs import Filter, RunStore, Stored

LOAD_AT_ONCE = 100
LOAD_BYTES = 8 << 20


@dataclass(kw_only=True)
class StepLine:
    name: str
    status: StepStatus
    attempts: int


@dataclass(kw_only=True)
class Outline:
    """What both the database and a client can say of a run."""

    id: str
    saga: str
    version: int
    status: Status
    reason: Reason | None
    failure: Failure | None
    cancel: Cancel | None
    stops: int
    labels: dict[str, str]
    flags: tuple[str, ...]
    steps: list[StepLine]


@dataclass(kw_only=True)
class Summary(Outline):
    step: str | None
    """The step that it is at, unless it has ended."""
    started_at: datetime
    updated_at: datetime


def outline(run: Report | Run[Any]) -> Outline:
    return Outline(
        id=run.id,
        saga=run.saga,
        version=run.version,
        status=run.status,
        reason=run.reason,
        failure=run.failure,
        cancel=run.cancel,
        stops=run.stops,
        labels=run.labels,
        flags=run.flags,
        steps=[StepLine(name=step.name, status=step.status, attempts=step.attempts) for step in run.steps],
    )


def summary(run: RunState) -> Summary:
    return Summary(
        **vars(outline(report(run))),
        step=run.step.name if run.step and run.head.status not in FINAL else None,
        started_at=moment(run.origin.started_at),
        updated_at=moment(run.head.updated_at),
    )


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def span(seconds: float) -> str:
    units = ((86400, "days"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{seconds / size:.0f} {unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def key_of(run: RunState, call: StepCall) -> str:
    """The key that its handler is given. A silent participant has not reported it, so it is derived."""
    return call.key or idempotency_key(record_key(run.origin.uid, call.step, call.direction), call.failed_round)


async def list_runs(store: RunStore, wanted: Filter, limit: int) -> list[Summary]:
    """Newest first."""
    return [summary(run) async for run in load_each(store, await store.find(wanted, limit))]


async def load_each(store: RunStore, ids: Sequence[str]) -> AsyncIterator[RunState]:
    """In that order, without any that have been pruned."""
    done = 0
    while batch := ids[done : done + LOAD_AT_ONCE]:
        loaded = await store.refresh(dict.fromkeys(batch), LOAD_BYTES)
        for id in takewhile(loaded.__contains__, batch):
            done += 1
            if found := loaded[id]:
                yield found.run


async def load_run(store: RunStore, id: str) -> Stored:
    if (stored := (await store.load([id])).get(id)) is None:
        raise NotFound(
            f'There is no run "{id}". Check the id, the namespace and the database. '
            "A run is there once an orchestrator has recorded its start."
        )
    return stored
