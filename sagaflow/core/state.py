"""What is known about a run. The rules never change these values in place: they change clones."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeVar

from sagaflow.core.payload import Json
from sagaflow.core.plan import Plan, PlannedStep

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


@dataclass(frozen=True)
class Parent:
    """The call, in another run, that a child run carries out."""

    saga: str
    id: str
    uid: str
    step: str


@dataclass(frozen=True)
class Lock:
    key: str
    limit: int | None = None
    """None for an exclusive lock."""
    timeout: float | None = None
    epoch: int = 0
    """Tells one time in the line for a lock from the next."""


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
    parent: Parent | None = None
    correlation_id: str | None = None
    """None: the run's own id."""
    causation_id: str | None = None
    """The event that started it."""
    trace: str | None = None
    context: dict[str, str] | None = None


@dataclass
class Call:
    """One step, or one item of a fan-out, in one direction."""

    step: str
    direction: Direction
    sent_at: float
    """Nothing sent before this time can have had an effect."""
    round: int = 1
    failed_round: int = 0
    outcome: Outcome | None = None
    """None while it is in flight."""
    result: Json = None
    key: str | None = None
    attempts: int = 0
    code: str | None = None
    message: str | None = None
    resolved_by: str | None = None
    """Set while the outcome rests on a person's word."""
    child_revision: int | None = None
    """Reports from its child run that have a lower revision are stale."""


@dataclass
class Flight:
    """The timers of a call whose outcome is awaited."""

    deadline_at: float | None = None
    """None for a child run, which has deadlines of its own, and for a wait with no time-out."""
    wake_at: float | None = None
    resend_in: float = 0
    settling: bool = False
    """What was last sent is a settle, not a command."""
    insisted: bool = False
    """A person has had it run again, to learn its outcome, so a pending rollback leaves it be."""
    excused: bool = False
    stuck: Reason | None = None
    """Its child run is stopped."""


@dataclass
class Head:
    """Where a run stands. Its size does not grow with the number of steps or items."""

    status: Status
    updated_at: float
    direction: Direction = Direction.DO
    position: int = 0
    """In the plan: going forward, the first step of the group under way."""
    cursors: dict[str, int] = field(default_factory=dict)
    """For each step under way, how many of its items have been sent; or, in a rollback, are left."""
    flights: dict[str, Flight] = field(default_factory=dict)
    ended: tuple[str, ...] = ()
    """Calls whose outcome the run has yet to act on."""
    reason: Reason | None = None
    failure: Failure | None = None
    """Why the run is stopped."""
    cause: Failure | None = None
    """Why it rolls back, or will once it knows the outcome of everything that it has sent."""
    cancel: Cancel | None = None
    stops: int = 0
    """Numbers the stops, so that an action can name the one that it answers."""
    resuming: Literal["retry", "onward"] | None = None
    last_request: str | None = None
    watchers: tuple[tuple[str, str], ...] = ()
    """The client and request of everyone who waits for the run to come to rest."""
    flags: tuple[str, ...] = ()
    stop_event: str | None = None
    """Tells the event for this stop from those for others, however often it is published."""

    wake_at: float | None = None
    """The earliest of its timers."""
    check_at: float | None = None
    """It waits for an orchestrator that has its code."""
    expires_at: float | None = None
    announce_at: float | None = None
    """It came to rest on no message, so no redelivery would make up for a crash before it was announced."""
    marked_until: float | None = None
    """Timers rest until then, or until the marker comes back."""

    wanted: tuple[Lock, ...] | None = None
    locks: tuple[Lock, ...] | None = None
    """Those that it holds or is in line for. The store keeps its lock table equal to this."""
    queued: int | None = None
    """The epoch of the locks that it is in line for."""
    lock_until: float | None = None

    parent_round: tuple[Direction, int] | None = None
    hops: int | None = None
    """In a choreographed run: the length of the history in the last hop seen."""
    following: bool | None = None
    """The participants move this run, and the orchestrator only records it."""


@dataclass
class Note:
    """One line of a run's history."""

    at: float
    event: str
    step: str | None = None
    direction: Direction | None = None
    text: str | None = None
    by: str | None = None


OUTPUT = "[output]"
"""The name under which `inputs` keeps what the run returns."""


@dataclass
class Entry:
    """What one transition adds to a run's journal. The run is its head and the sum of its entries."""

    origin: Origin | None = None
    inputs: dict[str, Json] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


@dataclass
class Hop:
    """A choreographed run, whole, as it travels: its head, and one entry that holds everything else."""

    head: Head
    entry: Entry


@dataclass
class RunState:
    origin: Origin
    head: Head
    inputs: dict[str, Json] = field(default_factory=dict)
    """By step, frozen when it is reached: its input, its list of items, or the end of its sleep.

    For a wait, it is a list that holds the signal's value from when that arrives until it is rejected.
    """
    calls: dict[tuple[str, Direction], Call] = field(default_factory=dict)
    revision: int = 0

    @property
    def call(self) -> Call | None:
        """The call that most needs attention: one in doubt, else the one that stopped the run, else the oldest."""
        head = self.head
        calls = [self.calls[name, head.direction] for name in (*head.ended, *head.flights)]
        blamed = head.failure and head.failure.step
        found = min(calls, key=lambda call: (call.outcome not in IN_DOUBT, call.step != blamed), default=None)
        return None if found and head.reason is Reason.DEFINITION_ERROR and found.step != blamed else found

    @property
    def step(self) -> PlannedStep | None:
        """The step that the run is at."""
        head, plan = self.head, self.origin.plan
        if name := (head.failure and head.failure.step) or next(iter(head.flights), None):
            return plan.find(name)
        return plan.steps[head.position] if 0 <= head.position < len(plan.steps) else None

    def names(self, step: PlannedStep) -> list[str]:
        """Of the step's calls: its own, or one for each item."""
        return [step.item(index) for index in range(self.size(step))] or [step.name]

    def size(self, step: PlannedStep) -> int:
        return len(self.inputs.get(step.name, ())) if step.fan_out else 1

    def input_of(self, name: str) -> Json:
        step, _, index = name.partition("[")
        return self.inputs[step][int(index[:-1])] if index else self.inputs[step]

    def is_done(self, name: str, direction: Direction = Direction.DO) -> bool:
        call = self.calls.get((name, direction))
        return call is not None and call.outcome is Outcome.DONE

    def point_of_no_return(self) -> PlannedStep | None:
        """The first irreversible step that is done."""
        steps = self.origin.plan.steps
        return next((s for s in steps if s.irreversible and any(map(self.is_done, self.names(s)))), None)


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
