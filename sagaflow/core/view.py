"""A run as users see it: in builder functions, from the client, and as JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, TypeVar

from sagaflow.core.errors import NotFound
from sagaflow.core.payload import Codec, Json
from sagaflow.core.state import (
    IN_DOUBT,
    Call,
    Cancel,
    Direction,
    Failure,
    Outcome,
    PlannedStep,
    Reason,
    RunState,
    Status,
)
from sagaflow.core.step import Step

In = TypeVar("In")
Out = TypeVar("Out")


class StepStatus(StrEnum):
    NOT_STARTED = "not_started"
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
    trimmed: bool = False
    """The results are left out, because together they are too large for one message."""


def report(run: RunState) -> Report:
    origin, head = run.origin, run.head
    steps = [_step_report(run, step) for step in origin.plan.steps]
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
    )


def _step_report(run: RunState, step: PlannedStep) -> StepReport:
    do = run.calls.get((step.name, Direction.DO))
    if do is None:
        return StepReport(step.name, StepStatus.NOT_STARTED)
    undo = run.calls.get((step.name, Direction.UNDO))
    return StepReport(step.name, _undo_status(undo) if undo else _do_status(do), do.attempts, do.result)


def _do_status(call: Call) -> StepStatus:
    if call.outcome is Outcome.DONE:
        return StepStatus.DONE
    if call.outcome is None:
        return StepStatus.SENT
    if call.outcome in IN_DOUBT:
        return StepStatus.UNKNOWN
    return StepStatus.FAILED if call.outcome is Outcome.FAILED else StepStatus.NOT_DONE


def _undo_status(call: Call) -> StepStatus:
    if call.outcome is Outcome.DONE:
        return StepStatus.COMPENSATED
    if call.outcome is None:
        return StepStatus.COMPENSATING
    return StepStatus.COMPENSATION_UNKNOWN if call.outcome in IN_DOUBT else StepStatus.COMPENSATION_FAILED


class RunData(Generic[In]):
    """What a builder function may read: `run.id`, `run.input` and `run[step]`."""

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

    def __getitem__(self, step: Step[Any, Out]) -> Out:
        """The result of a step that was done, even if it has since been compensated."""
        if (found := self._find(step.name)) is None:
            raise KeyError(f'Step "{step.name}" has no result in run "{self.id}", because it is not done.')
        return step.result.decode(found.result)

    def get(self, step: Step[Any, Out]) -> Out | None:
        """Like `run[step]`, but None for a step that was not done."""
        return self[step] if self._find(step.name) else None


_WAS_DONE = STANDS | {StepStatus.COMPENSATING, StepStatus.COMPENSATED, StepStatus.COMPENSATION_UNKNOWN}


class Run(RunData[In]):
    """A run as the client last heard of it."""

    def __init__(self, report: Report, codec: Codec[In]) -> None:
        def find(name: str) -> StepReport | None:
            if report.trimmed:
                raise NotFound(
                    f'The results of run "{report.id}" are too large for one message. '
                    "Read them with `sagaflow show --json`."
                )
            return next((s for s in report.steps if s.name == name and s.status in _WAS_DONE), None)

        super().__init__(report.id, codec, report.input, find)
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

    def __repr__(self) -> str:
        why = f", reason={self.reason}" if self.reason else ""
        failure = f", failure={self.failure}" if self.failure else ""
        return f"Run({self.id!r}, saga={self.saga!r}, status={self.status}{why}{failure})"
