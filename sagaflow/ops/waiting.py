"""What a run waits for, and until when."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState, StepCall
from sagaflow.core.protocol.status import FINAL, Direction, Status
from sagaflow.ops.runs import moment
from sagaflow.store.runs import RunStore

OVERDUE = 5.0
"""Seconds after which a missed wake-up counts as overdue.

Orchestrators poll for due runs several times a second, so this leaves a margin for load.
"""


@dataclass(kw_only=True)
class LockWait:
    key: str
    limit: int | None
    holders: list[str]
    """The ids of the first ten runs that hold the lock."""
    ahead: int
    """The number of runs that hold the lock or requested it before this run."""


@dataclass(kw_only=True)
class Waiting:
    on: Literal["participant", "retry", "orchestrator", "signal", "sleep", "child", "lock"]
    text: str
    subject: str | None = None
    """The signal's name, or the child run's id."""
    next_attempt_at: datetime | None = None
    deadline_at: datetime | None = None
    """When the wait expires: a missing reply stops the run, a wait for a signal or lock fails, or a sleep ends."""
    wake_at: datetime | None = None
    """When an orchestrator next looks at the run."""
    overdue: bool = False
    """True if `wake_at` is long past, which means that no orchestrator with the run's saga version is running."""
    locks: list[LockWait] = field(default_factory=list)
    others: list["Waiting"] = field(default_factory=list)
    """The run's other waits, when several steps are in flight at once."""


def waiting(run: RunState, now: float) -> Waiting | None:
    """Describe what the run is waiting for. Return None if it has ended, or if it waits only for an operator."""
    origin, head = run.origin, run.head
    if head.status in FINAL or (head.status is Status.STOPPED and head.wake_at is None):
        return None
    if head.queued is not None:
        found = Waiting(on="lock", text="its locks", deadline_at=moment(head.lock_until) if head.lock_until else None)
    elif head.flights and head.check_at is None:
        transition = Transition(None, run, now)
        found, *others = (_for_call(transition, transition.call(name)) for name in head.flights)
        found.others = others
    else:
        found = Waiting(
            on="orchestrator", text=f'an orchestrator that has version {origin.version} of saga "{origin.saga}"'
        )
    if head.wake_at is not None:
        found.wake_at, found.overdue = moment(head.wake_at), now - head.wake_at > OVERDUE
    return found


async def lock_waits(store: RunStore, run: RunState) -> list[LockWait]:
    """Return the locks that the run has requested and does not hold yet."""
    waits = []
    for lock in run.head.locks or ():
        if lock.epoch == run.head.queued:
            holders, ahead = await store.line(run.origin.id, lock)
            if ahead >= (lock.limit or 1):
                waits.append(LockWait(key=lock.key, limit=lock.limit, holders=holders, ahead=ahead))
    return waits


def _for_call(transition: Transition, call: StepCall) -> Waiting:
    step, flight = transition.planned(call.step), transition.head.flights[call.step]
    participant = f'participant "{step.contract.partition(".")[0]}"'
    if step.kind is Kind.WAIT:
        found = Waiting(on="signal", text=f'signal "{step.name}"', subject=step.name)
    elif step.kind is Kind.SLEEP:
        found = Waiting(on="sleep", text=f'the end of "{step.name}"')
    elif step.kind is Kind.CHILD:
        child = transition.child_of(call)
        found = Waiting(on="child", text=f'the child run "{child}" of {subject(call)}', subject=child)
    elif flight.settling:
        found = Waiting(on="participant", text=f"{participant} to say what became of {subject(call)}")
    elif call.attempts:
        attempt = f"attempt {call.attempts}: {call.message or call.code}"
        found = Waiting(on="retry", text=f"{participant} to try {subject(call)} again; {attempt}")
        # The deadline is counted from the next attempt, so subtracting its length gives the time of that attempt.
        due_at = flight.requeued_at or (flight.deadline_at or 0) - transition.policy(call.step).deadline
        found.next_attempt_at = moment(due_at)
    elif flight.held_back:
        found = Waiting(on="participant", text=f"{participant} to get to {subject(call)}, which waits in its queue")
    else:
        deferred = f", which it has deferred: {call.message}" if call.code == "deferred" else ""
        found = Waiting(on="participant", text=f"{participant} to answer for {subject(call)}{deferred}")
    if transition.head.status is not Status.STOPPED and flight.deadline_at:
        found.deadline_at = moment(flight.deadline_at)
    return found


def subject(call: StepCall) -> str:
    return f'step "{call.step}"' if call.direction is Direction.DO else f'the compensation of step "{call.step}"'
