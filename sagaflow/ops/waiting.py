"""What a run waits for, and until when."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sagaflow.core.state import Call, Direction, RunState, Status
from sagaflow.core.turn import Turn
from sagaflow.ops.runs import moment

OVERDUE = 5.0
"""Orchestrators look for due runs several times a second. This leaves room for load and for clocks that differ."""


@dataclass(kw_only=True)
class Waiting:
    on: Literal["participant", "retry", "orchestrator"]
    text: str
    next_attempt_at: datetime | None = None
    deadline_at: datetime | None = None
    """When silence stops the run."""
    wake_at: datetime
    """When an orchestrator next looks at the run."""
    overdue: bool
    """That time has long passed, so no orchestrator with the run's saga and version is running."""


def waiting(run: RunState, now: float) -> Waiting | None:
    """None for a run that is final, or that waits only for a person."""
    origin, head, call = run.origin, run.head, run.call
    if head.wake_at is None:
        return None
    found = Waiting(
        on="orchestrator",
        text=f'an orchestrator that has version {origin.version} of saga "{origin.saga}"',
        wake_at=moment(head.wake_at),
        overdue=now - head.wake_at > OVERDUE,
    )
    if call is None or call.outcome is not None:
        return found
    turn, flight = Turn(None, run, now), head.flights[call.step]
    participant = f'participant "{turn.planned(call.step).contract.partition(".")[0]}"'
    if head.status is not Status.STOPPED and flight.deadline_at:
        found.deadline_at = moment(flight.deadline_at)
    if flight.settling:
        found.on, found.text = "participant", f"{participant} to say what became of {subject(call)}"
    elif call.attempts:
        found.on = "retry"
        found.text = f"{participant} to try {subject(call)} again; attempt {call.attempts}: {call.message or call.code}"
        # A scheduled retry makes the deadline start afresh from the next attempt.
        found.next_attempt_at = moment((flight.deadline_at or 0) - turn.patience(call.step).deadline)
    else:
        found.on, found.text = "participant", f"{participant} to answer for {subject(call)}"
    return found


def subject(call: Call) -> str:
    return f'step "{call.step}"' if call.direction is Direction.DO else f'the compensation of step "{call.step}"'
