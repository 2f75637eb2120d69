"""A run as users see it: in builder functions, from the client, and as JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from itertools import count, takewhile
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from sagaflow.core.errors import NotFound
from sagaflow.core.payload import Codec, Json
from sagaflow.core.plan import Kind
from sagaflow.core.state import (
    IN_DOUBT,
    OUTPUT,
    Call,
    Cancel,
    Direction,
    Failure,
    Outcome,
    Reason,
    RunState,
    Status,
)

In = TypeVar("In")
Out = TypeVar("Out")
Output = TypeVar("Output", default=Any)


class StepStatus(StrEnum):
    NOT_STARTED = "not_started"
    SKIPPED = "skipped"
    WAITING = "waiting"
    PASSED = "passed"
    """A wait or a sleep that is over."""
    ARMED = "armed"
    """An `on_rollback` that a rollback would now call."""
    SENT = "sent"
    DONE = "done"
    FAILED = "failed"
    NOT_DONE = "not_done"
    UNKNOWN = "unknown"
    COMPENSATING = "compensating"
    COMPENSATED = "compensated"
    COMPENSATION_FAILED = "compensation_failed"
    COMPENSATION_UNKNOWN = "compensation_unknown"


STANDS = frozenset({StepStatus.DONE, StepStatus.COMPENSATION_FAILED})
MAY_STAND = frozenset({StepStatus.SENT, StepStatus.UNKNOWN, StepStatus.COMPENSATING, StepStatus.COMPENSATION_UNKNOWN})


@dataclass
class StepReport:
    name: str
    status: StepStatus
    attempts: int = 0
    result: Json = None


@dataclass
class Report:
    """A run at one moment."""

    id: str
    saga: str
    version: int
    status: Status
    labels: dict[str, str]
    steps: list[StepReport]
    stops: int
    flags: tuple[str, ...]
    reason: Reason | None = None
    failure: Failure | None = None
    cancel: Cancel | None = None
    input: Json = None
    output: Json = None
    trimmed: bool = False
    """The results are left out, because together they are too large for one message."""


def report(run: RunState) -> Report:
    origin, head = run.origin, run.head
    steps = [_step_report(run, name, step.kind) for step in origin.plan.steps for name in run.names(step)]
    return Report(
        origin.id,
        origin.saga,
        origin.version,
        head.status,
        origin.labels,
        steps,
        head.stops,
        head.flags,
        head.reason,
        head.failure or head.cause,
        head.cancel,
        origin.input,
        run.inputs.get(OUTPUT),
    )


def _step_report(run: RunState, name: str, kind: Kind) -> StepReport:
    do = run.calls.get((name, Direction.DO))
    if do is None:
        return StepReport(name, StepStatus.NOT_STARTED)
    undo = run.calls.get((name, Direction.UNDO))
    return StepReport(name, _undo_status(undo) if undo else _do_status(do, kind), do.attempts, do.result)


_DONE = {Kind.WAIT: StepStatus.PASSED, Kind.SLEEP: StepStatus.PASSED, Kind.ROLLBACK: StepStatus.ARMED}


def _do_status(call: Call, kind: Kind) -> StepStatus:
    if call.outcome is Outcome.DONE:
        return _DONE.get(kind, StepStatus.DONE)
    if call.outcome is None:
        return StepStatus.WAITING if kind in _DONE else StepStatus.SENT
    if call.outcome is Outcome.SKIPPED:
        return StepStatus.SKIPPED
    if call.outcome in IN_DOUBT:
        return StepStatus.UNKNOWN
    return StepStatus.FAILED if call.outcome is Outcome.FAILED else StepStatus.NOT_DONE


def _undo_status(call: Call) -> StepStatus:
    if call.outcome is Outcome.DONE:
        return StepStatus.COMPENSATED
    if call.outcome is None:
        return StepStatus.COMPENSATING
    return StepStatus.COMPENSATION_UNKNOWN if call.outcome in IN_DOUBT else StepStatus.COMPENSATION_FAILED


class Source(Protocol[Out]):
    """A step, a signal or a child saga."""

    @property
    def step_name(self) -> str: ...
    @property
    def result(self) -> Codec[Out]: ...


class RunData(Generic[In]):
    """What a builder function may read: `run.id`, `run.input`, and results."""

    def __init__(self, id: str, codec: Codec[In], input: Json, find: Callable[[str], Call | StepReport | None]) -> None:
        self.id = id
        self._codec = codec
        self._input = input
        self._find = find
        self._decoded: In | None = None

    @property
    def input(self) -> In:
        if self._decoded is None:
            self._decoded = self._codec.decode(self._input)
        return self._decoded

    def __getitem__(self, step: Source[Out]) -> Out:
        """The result of a step that was done, even if it has since been compensated."""
        if (found := self._done(step.step_name)) is None:
            advice = "Use run.all(step)" if self._find(f"{step.step_name}[0]") else "run.get(step) gives None for it"
            raise KeyError(f'Step "{step.step_name}" has no single result in run "{self.id}". {advice}.')
        return step.result.decode(found.result)

    def get(self, step: Source[Out]) -> Out | None:
        """Like `run[step]`, but None for a step that was skipped, failed, or has not been reached."""
        return self[step] if self._done(step.step_name) or self._find(f"{step.step_name}[0]") else None

    def all(self, step: Source[Out]) -> list[Out]:
        """The results of the items of an `each` that were done, in the order of the items."""
        if self._done(step.step_name):
            raise KeyError(f'Step "{step.step_name}" has a single result in run "{self.id}". Use run[step].')
        names = takewhile(self._find, (f"{step.step_name}[{index}]" for index in count()))
        return [step.result.decode(found.result) for name in names if (found := self._done(name))]

    def _done(self, name: str) -> Call | StepReport | None:
        found = self._find(name)
        if isinstance(found, StepReport):
            return found if found.status in _WAS_DONE else None
        return found if found and found.outcome is Outcome.DONE else None


_WAS_DONE = STANDS | {
    StepStatus.PASSED,
    StepStatus.COMPENSATING,
    StepStatus.COMPENSATED,
    StepStatus.COMPENSATION_UNKNOWN,
}


class Run(RunData[In], Generic[In, Output]):
    """A run as the client last heard of it."""

    def __init__(self, report: Report, codec: Codec[In], output: Codec[Output]) -> None:
        by_name = {step.name: step for step in report.steps}

        def find(name: str) -> StepReport | None:
            if report.trimmed:
                raise NotFound(
                    f'The results of run "{report.id}" are too large for one message. '
                    "Read them with `sagaflow show --json`."
                )
            return by_name.get(name)

        super().__init__(report.id, codec, report.input, find)
        self._output = output, report.output
        self.saga = report.saga
        self.version = report.version
        self.status = report.status
        self.reason = report.reason
        """Why the run is stopped."""
        self.failure = report.failure
        """What stopped the run, or else what made it roll back."""
        self.cancel = report.cancel
        """What has become of a request to cancel."""
        self.labels = report.labels
        self.steps = report.steps
        self.flags = report.flags
        """Late replies that contradict what the run acted on. Each needs a person's eye."""
        self.stops = report.stops

    @property
    def output(self) -> Output:
        """What the saga's `returns` function gave."""
        if self.status is not Status.COMPLETED:
            raise NotFound(f'Run "{self.id}" is {self.status}, so it has no output. Check run.status first.')
        codec, data = self._output
        return codec.decode(data)

    def __repr__(self) -> str:
        why = f", reason={self.reason}" if self.reason else ""
        failure = f", failure={self.failure}" if self.failure else ""
        return f"Run({self.id!r}, saga={self.saga!r}, status={self.status}{why}{failure})"
