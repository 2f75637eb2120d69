"""What is known about a run. The rules never change these values in place: they change clones."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeVar

from sagaflow.core.payload import Json
from sagaflow.core.step import Retry

T = TypeVar("T")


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


@dataclass(frozen=True)
class Patience:
    """How long a command may stay silent, and how often its handler may raise."""

    deadline: float
    retry: Retry


@dataclass(frozen=True)
class PlannedStep:
    name: str
    contract: str
    do: Patience
    undo: Patience | None = None
    """None: as for `do`."""
    keep: str | None = None
    irreversible: str | None = None


@dataclass(frozen=True)
class Plan:
    """The step list and policies that a run stores, and finishes on. It is empty while the run is pending."""

    steps: tuple[PlannedStep, ...] = ()
    on_failure: Literal["compensate", "stop"] = "compensate"
    on_error: Literal["compensate", "stop"] = "stop"
    on_deadline: Literal["stop", "settle"] = "stop"


@dataclass
class Origin:
    """What is fixed when a run starts."""

    id: str
    uid: str
    saga: str
    version: int
    started_at: float
    labels: dict[str, str]
    plan: Plan
    input: Json = None
    sent_input: Json = None
    """The input as the caller wrote it, where that differs, to recognise a repeated start."""


@dataclass
class Call:
    """One step in one direction, from its first command on."""

    step: str
    direction: Direction
    sent_at: float
    """Nothing sent before this time can have had an effect."""
    round: int = 1
    failed_round: int = 0
    outcome: Outcome | None = None
    """None while the command is in flight."""
    result: Json = None
    key: str | None = None
    attempts: int = 0
    code: str | None = None
    message: str | None = None
    resolved_by: str | None = None
    """Set while the outcome rests on a person's word."""


@dataclass
class Head:
    """Where a run stands. Its size does not grow with the number of steps."""

    status: Status
    updated_at: float
    direction: Direction = Direction.DO
    position: int = 0
    reason: Reason | None = None
    failure: Failure | None = None
    """Why the run is stopped."""
    cause: Failure | None = None
    """Why it rolls back."""
    cancel: Cancel | None = None
    stops: int = 0
    """Numbers the stops, so that an action can name the one that it answers."""
    last_request: str | None = None
    settling: bool = False
    """What is in flight is a settle, not a command."""
    deadline_at: float = 0
    excused: bool = False
    resend_in: float = 0
    wake_at: float | None = None
    watchers: tuple[tuple[str, str], ...] = ()
    """The client and request of everyone who waits for the run to come to rest."""
    flags: tuple[str, ...] = ()


@dataclass
class Note:
    """One line of a run's history."""

    at: float
    event: str
    step: str | None = None
    direction: Direction | None = None
    text: str | None = None
    by: str | None = None


@dataclass
class Entry:
    """What one transition adds to a run's journal. The run is its head and the sum of its entries."""

    origin: Origin | None = None
    inputs: dict[str, Json] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


@dataclass
class RunState:
    origin: Origin
    head: Head
    inputs: dict[str, Json] = field(default_factory=dict)
    """Each step's input, frozen when first sent."""
    calls: dict[tuple[str, Direction], Call] = field(default_factory=dict)
    revision: int = 0

    @property
    def step(self) -> PlannedStep | None:
        """The step that the run is at."""
        steps, position = self.origin.plan.steps, self.head.position
        return steps[position] if 0 <= position < len(steps) else None

    @property
    def call(self) -> Call | None:
        """That step's call in the direction that the run is going, once it has been sent."""
        step = self.step
        return self.calls.get((step.name, self.head.direction)) if step else None

    def is_done(self, step: str, direction: Direction = Direction.DO) -> bool:
        call = self.calls.get((step, direction))
        return call is not None and call.outcome is Outcome.DONE

    def point_of_no_return(self) -> PlannedStep | None:
        """The first irreversible step that is done."""
        return next((s for s in self.origin.plan.steps if s.irreversible and self.is_done(s.name)), None)


def restore(head: Head, revision: int, entries: list[Entry]) -> RunState:
    run = RunState(next(e.origin for e in reversed(entries) if e.origin), head, revision=revision)
    for entry in entries:
        run.inputs.update(entry.inputs)
        run.calls.update({(call.step, call.direction): call for call in entry.calls})
    return run


def clone(value: T) -> T:
    """A shallow copy, several times quicker than `copy.copy`. Each message makes a few."""
    twin = object.__new__(type(value))
    twin.__dict__ = value.__dict__.copy()
    return twin
