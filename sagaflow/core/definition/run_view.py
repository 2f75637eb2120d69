"""A run as users see it: in builder functions, from the client, and as JSON."""

from collections.abc import Callable
from itertools import count, takewhile
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from sagaflow.core.protocol.errors import NotFound
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.report import (
    STANDS,
    Report,
    StepReport,
    StepStatus,
)
from sagaflow.core.protocol.state import StepCall
from sagaflow.core.protocol.status import Outcome, Status
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.provenance import Provenance

In = TypeVar("In")
Out = TypeVar("Out")
Output = TypeVar("Output", default=Any)


class Source(Protocol[Out]):
    """A step, a signal or a child saga."""

    @property
    def step_name(self) -> str: ...
    @property
    def result(self) -> Codec[Out]: ...


class RunData(Generic[In]):
    """What a builder function may read: `run.id`, `run.input`, and results."""

    def __init__(
        self,
        id: str,
        codec: Codec[In],
        input: Encoded,
        find: Callable[[str], StepCall | StepReport | None],
        provenance: Provenance | None = None,
    ) -> None:
        self.id = id
        self._codec = codec
        self._input = input
        self._find = find
        self._provenance = provenance
        self._decoded: In | None = None

    @property
    def input(self) -> In:
        if self._decoded is None:
            self._decoded = self._codec.decode(*self._input, provenance=self._provenance)
        return self._decoded

    def __getitem__(self, step: Source[Out]) -> Out:
        """The result of a step that was done, even if it has since been compensated."""
        if (found := self._done(step.step_name)) is None:
            advice = "Use run.all(step)" if self._find(f"{step.step_name}[0]") else "run.get(step) gives None for it"
            raise KeyError(f'Step "{step.step_name}" has no single result in run "{self.id}". {advice}.')
        return self._result(step, found)

    def get(self, step: Source[Out]) -> Out | None:
        """Like `run[step]`, but None for a step that was skipped, failed, or has not been reached."""
        return self[step] if self._done(step.step_name) or self._find(f"{step.step_name}[0]") else None

    def all(self, step: Source[Out]) -> list[Out]:
        """The results of the items of an `each` that were done, in the order of the items."""
        if self._done(step.step_name):
            raise KeyError(f'Step "{step.step_name}" has a single result in run "{self.id}". Use run[step].')
        names = takewhile(self._find, (f"{step.step_name}[{index}]" for index in count()))
        return [self._result(step, found) for name in names if (found := self._done(name))]

    def _result(self, step: Source[Out], call: StepCall | StepReport) -> Out:
        return step.result.decode(call.result, call.result_meta, provenance=self._provenance)

    def _done(self, name: str) -> StepCall | StepReport | None:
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
    """A snapshot of a run, taken when the client received the report. It does not update itself."""

    def __init__(self, report: Report, codec: Codec[In], output: Codec[Output]) -> None:
        by_name = {step.name: step for step in report.steps}

        def find(name: str) -> StepReport | None:
            if report.trimmed:
                raise NotFound(
                    f'The results of run "{report.id}" are too large for one message. '
                    "Read them with `sagaflow show --json`."
                )
            return by_name.get(name)

        super().__init__(report.id, codec, Encoded(report.input, report.input_meta), find)
        self._output = output, Encoded(report.output, report.output_meta)
        self.saga = report.saga
        self.version = report.version
        self.status = report.status
        self.reason = report.reason
        """Why the run is stopped."""
        self.failure = report.failure
        """The failure that stopped the run or, if there is none, the failure that caused its rollback."""
        self.cancel = report.cancel
        """The state of the request to cancel the run, or None if there has been no request."""
        self.labels = report.labels
        self.steps = report.steps
        self.flags = report.flags
        """Warnings about late replies that contradict an outcome that the run acted on. An operator should check each.
        """
        self.stops = report.stops
        self.children = report.children or {}
        """The id of each child run that has been started, by step. Those of an `each` are under "step[0]" and so on."""

    @property
    def output(self) -> Output:
        """The value that the saga's `returns` function returned."""
        if self.status is not Status.COMPLETED:
            raise NotFound(f'Run "{self.id}" is {self.status}, so it has no output. Check run.status first.')
        codec, output = self._output
        return codec.decode(*output)

    def __repr__(self) -> str:
        why = f", reason={self.reason}" if self.reason else ""
        failure = f", failure={self.failure}" if self.failure else ""
        return f"Run({self.id!r}, saga={self.saga!r}, status={self.status}{why}{failure})"


class Page(list[Run[In, Output]], Generic[In, Output]):
    """Some of the runs that a search has found."""

    next: str | None = None
    """Pass it as `after=` to get the next page. None on the last."""
