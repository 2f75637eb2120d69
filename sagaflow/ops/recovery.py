"""A person's part after the database has gone back in time: wait for the evidence, and set its runs going again."""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from sagaflow.core.engine import evidence
from sagaflow.core.protocol.errors import WaitTimeout
from sagaflow.core.protocol.evidence import DIVERGED, LOST, REWOUND
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, Reason, Status
from sagaflow.ops.bulk import MOST_RUNS, Target
from sagaflow.ops.console import Console
from sagaflow.ops.runs import load_each, moment
from sagaflow.store.eras import Cause, Era, in_use, is_inbox
from sagaflow.store.runs import Filter, RunStore

POLL = 0.1
LOCK_PATIENCE = 2.0
STOPPED_IN_DOUBT = Filter(status=Status.STOPPED, reason=Reason.UNKNOWN)


@dataclass
class Incident:
    """The last time that the database may have gone back, for one saga or one participant's inbox."""

    subject: str
    cause: Cause
    whole_until: datetime
    noticed_at: datetime | None
    """None if no process has noticed it yet."""
    unanswered: list[str] = field(default_factory=list)
    """The steps whose participants have yet to answer."""
    incomplete: list[str] = field(default_factory=list)
    """The steps whose participants cannot list all that they did, where that holds the saga's runs."""
    steps: int = 0

    @property
    def is_inbox(self) -> bool:
        return is_inbox(self.subject)

    @property
    def problem(self) -> str | None:
        """Why the saga's runs are held, and what to do."""
        if self.is_inbox:
            return None
        if self.noticed_at is None:
            return f'No orchestrator has asked about saga "{self.subject}" yet. Start one.'
        if self.unanswered:
            who = _participant(self.unanswered[0])
            return (
                f'Saga "{self.subject}" is held until step "{self.unanswered[0]}" has answered. Start a worker for '
                f'"{who}". If it is gone for good, run `sagaflow recover --without {who}`.'
            )
        if self.incomplete:
            who = _participant(self.incomplete[0])
            return (
                f'Saga "{self.subject}" is held, because "{who}" cannot list what it did after '
                f"{self.whole_until:%Y-%m-%d %H:%M:%S %Z}: it ran an earlier release, is in another language, "
                "or has pruned its records. "
                f"Compare its own data with the runs, then run `sagaflow recover --without {who}`."
            )
        return None


@dataclass
class Affected:
    """A run that is stopped because the database went back."""

    id: str
    saga: str
    stop: int
    code: str
    message: str
    evidence: list[str]
    """What participants know, and its record lacks."""

    @property
    def target(self) -> Target:
        return Target(self.id, self.saga, self.stop)


def _participant(contract: str) -> str:
    return contract.partition(".")[0]


async def _eras(console: Console) -> dict[str, Era]:
    store = console.database.eras(console.settings.namespace)
    return in_use(await store.read()) if store else {}


async def incidents(console: Console) -> list[Incident]:
    """Mere restarts are left out."""
    found = [_incident(era) for _, era in sorted((await _eras(console)).items())]
    return [one for one in found if one]


def _incident(era: Era) -> Incident | None:
    if era.ended_by and era.ended_by is not Cause.RESTART:
        return Incident(era.subject, era.ended_by, moment(era.alive_at), None)
    if (rewind := era.rewind) is None or rewind.cause is Cause.RESTART:
        return None
    incident = Incident(era.subject, rewind.cause, moment(rewind.since), moment(era.began_at))
    incident.steps = len(rewind.questions)
    for contract in rewind.awaited():
        (incident.unanswered if rewind.questions[contract].state == "open" else incident.incomplete).append(contract)
    return incident


async def ask_again(console: Console, age: float) -> None:
    """For a restore that left no sign. Runs that are older than the retention period are not lost but pruned."""
    if store := console.database.eras(console.settings.namespace):
        await store.end_all(await console.runs.now() - min(age, console.settings.retention_seconds() or age))


async def wait_for_answers(
    console: Console, *, without: Collection[str], may_write: bool, timeout: float, show: Callable[[int, int], object]
) -> list[Incident]:
    """`without` names participants and sagas to do without. `show` is told how many steps have answered, of how many.

    Raises `WaitTimeout` once nothing has come for `timeout` seconds.
    """
    give_up, last = time.monotonic() + timeout, None
    while True:
        if may_write:
            await _waive(console, without)
        found = [one for one in await incidents(console) if one.subject not in without]
        for one in found:
            one.unanswered = [step for step in one.unanswered if _participant(step) not in without]
            one.incomplete = [step for step in one.incomplete if _participant(step) not in without]
        total = sum(one.steps for one in found)
        show(total - sum(len(one.unanswered) for one in found), total)
        if not (problems := [one.problem for one in found if one.problem]):
            return found
        if (progress := await _progress(console)) != last:
            give_up, last = time.monotonic() + timeout, progress
        is_stuck = not any(one.unanswered or one.noticed_at is None for one in found if one.problem)
        if is_stuck or time.monotonic() >= give_up:
            raise WaitTimeout(" ".join(problems))
        await asyncio.sleep(POLL)


async def _progress(console: Console) -> object:
    rewinds = [era.rewind for era in (await _eras(console)).values() if era.rewind]
    return [(question.state, question.after) for rewind in rewinds for question in rewind.questions.values()]


async def _waive(console: Console, participants: Collection[str]) -> None:
    store = console.database.eras(console.settings.namespace)
    while store and participants:
        is_stored = True
        for era in (await store.read()).values():
            awaited = [c for c in era.rewind.awaited() if _participant(c) in participants] if era.rewind else []
            if era.rewind and awaited and not era.ended_by:
                for contract in awaited:
                    era.rewind.questions[contract].state = "waived"
                era.revision += 1
                is_stored &= await store.update(era)
        if is_stored:
            return


async def affected(store: RunStore) -> list[Affected]:
    """Oldest first."""
    ids = await store.find(STOPPED_IN_DOUBT, MOST_RUNS)
    return [one async for run in load_each(store, ids[::-1]) if (one := _affected(run))]


def _affected(run: RunState) -> Affected | None:
    origin, head, failure = run.origin, run.head, run.head.failure
    if head.status is not Status.STOPPED or not failure or failure.code not in (REWOUND, LOST, DIVERGED):
        return None
    known = [str(one) for one in evidence.unknown(run)]
    return Affected(origin.id, origin.saga, head.stops, failure.code, failure.message, known)


async def wait_until_level(store: RunStore, ids: list[str], timeout: float, advance: Callable[[int], object]) -> int:
    """Wait until each run has caught up or come to rest, and return how many have not.

    It gives up once none has for `timeout` seconds, or sooner if the rest are in line for locks.
    """
    moved_at, patience = time.monotonic(), timeout
    while ids and time.monotonic() < moved_at + patience:
        behind = {run.origin.id: run.head.status async for run in load_each(store, ids) if _is_catching_up(run)}
        patience = min(timeout, LOCK_PATIENCE) if set(behind.values()) == {Status.PENDING} else timeout
        if len(behind) < len(ids):
            advance(len(ids) - len(behind))
            moved_at = time.monotonic()
        if ids := list(behind):
            await asyncio.sleep(POLL)
    return len(ids)


def _is_catching_up(run: RunState) -> bool:
    return run.head.status not in AT_REST and bool(evidence.unknown(run))
