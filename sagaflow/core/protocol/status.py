"""The statuses of a run, the outcomes of its steps, and the reasons for which it stops."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPENSATING = "compensating"
    STOPPED = "stopped"
    COMPLETED = "completed"
    COMPENSATED = "compensated"
    ABANDONED = "abandoned"


FINAL = frozenset({Status.COMPLETED, Status.COMPENSATED, Status.ABANDONED})
AT_REST = FINAL | {Status.STOPPED}
MOVING = frozenset({Status.RUNNING, Status.COMPENSATING})


class Reason(StrEnum):
    """Why a run is stopped."""

    FAILED = "failed"
    ERROR = "error"
    UNKNOWN = "unknown"
    DEADLINE = "deadline"
    COMPENSATION_FAILED = "compensation_failed"
    DEFINITION_ERROR = "definition_error"


class Direction(StrEnum):
    DO = "do"
    UNDO = "undo"


class Outcome(StrEnum):
    """What a participant says of a command."""

    DONE = "done"
    FAILED = "failed"
    """The handler raised `Failed`."""
    ERRORED = "errored"
    """The attempts ran out, and none of them had any effect."""
    INVALID = "invalid"
    """Data did not fit its model, and nothing had any effect."""
    BLOCKED = "blocked"
    """It never ran, and now it cannot in this round."""
    UNKNOWN = "unknown"
    FORGOTTEN = "forgotten"
    """There is no record, but it may have been pruned."""
    SKIPPED = "skipped"
    """Never sent, because of `when=` or an empty list. Only the rules say this."""
    ALIVE = "alive"
    """Not an ending: the handler called `heartbeat()`."""
    RETRYING = "retrying"
    """Not an ending: another attempt is scheduled."""


NOT_DONE = frozenset({Outcome.FAILED, Outcome.ERRORED, Outcome.INVALID, Outcome.BLOCKED})
IN_DOUBT = frozenset({Outcome.UNKNOWN, Outcome.FORGOTTEN})


class Cancel(StrEnum):
    REQUESTED = "requested"
    REFUSED = "refused"


@dataclass(frozen=True)
class Failure:
    step: str
    code: str
    message: str


STATUS_CHANGES: dict[tuple[Status, Status], str] = {
    (Status.PENDING, Status.RUNNING): "it has its version and its locks, or must roll back",
    (Status.PENDING, Status.ABANDONED): "abandon",
    (Status.RUNNING, Status.PENDING): "it joins the line for a lock",
    (Status.RUNNING, Status.COMPLETED): "the last step is done",
    (Status.RUNNING, Status.COMPENSATING): "a failure, a cancel or a time limit",
    (Status.RUNNING, Status.STOPPED): "it needs a person",
    (Status.RUNNING, Status.ABANDONED): "abandon",
    (Status.COMPENSATING, Status.COMPENSATED): "the last compensation is done",
    (Status.COMPENSATING, Status.STOPPED): "it needs a person",
    (Status.COMPENSATING, Status.ABANDONED): "abandon",
    (Status.STOPPED, Status.RUNNING): "retry, cancel, or the awaited outcome",
    (Status.STOPPED, Status.COMPENSATING): "retry, or the awaited outcome",
    (Status.STOPPED, Status.ABANDONED): "abandon",
    (Status.COMPLETED, Status.COMPENSATING): "its parent rolls back",
}
"""Every way in which a run's status can change, with what causes it. A run is created as pending.

`Transition.set_status` allows no other change, and the diagram in docs/guarantees.md is drawn from this table.
"""
