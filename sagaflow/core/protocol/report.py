"""A snapshot of a run, as it is sent to clients."""

from enum import StrEnum

from sagaflow.core.protocol.payload import Meta, Payload
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState, StepCall
from sagaflow.core.protocol.status import IN_DOUBT, Cancel, Direction, Failure, Outcome, Reason, Status
from sagaflow.core.protocol.structs import Struct, always_written


class StepStatus(StrEnum):
    NOT_STARTED = "not_started"
    SKIPPED = "skipped"
    WAITING = "waiting"
    PASSED = "passed"
    """The step is a wait or a sleep, and it is over."""
    ARMED = "armed"
    """The step is an `on_rollback` that the run has reached, so a rollback would call it."""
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


class StepReport(Struct):
    name: str
    status: StepStatus
    attempts: int = always_written(0)
    result: Payload = None
    result_meta: Meta | None = None


class Report(Struct):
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
    input: Payload = None
    output: Payload = None
    trimmed: bool = always_written(False)
    """True if the results are left out, because together they are too large for one message."""
    input_meta: Meta | None = None
    output_meta: Meta | None = None
    children: dict[str, str] | None = None
    """The id of each child run that has been started, by step."""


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
        run.output.data,
        input_meta=origin.input_meta,
        output_meta=run.output.meta,
        children=_children(run) or None,
    )


def _children(run: RunState) -> dict[str, str]:
    names = (name for step in run.origin.plan.steps if step.kind is Kind.CHILD for name in run.names(step))
    calls = (run.calls.get((name, Direction.DO)) for name in names)
    return {call.step: run.child_id(call.step) for call in calls if call and call.outcome is not Outcome.SKIPPED}


def failed_in_doubt(run: RunState) -> set[str]:
    """The kept steps that failed after an attempt that may have had its effect."""
    return {call.step for call in run.calls.values() if call.doubt}


def _step_report(run: RunState, name: str, kind: Kind) -> StepReport:
    do = run.calls.get((name, Direction.DO))
    if do is None:
        return StepReport(name, StepStatus.NOT_STARTED)
    undo = run.calls.get((name, Direction.UNDO))
    status = _undo_status(undo) if undo else _do_status(do, kind)
    return StepReport(name, status, do.attempts, do.result, do.result_meta)


_DONE = {Kind.WAIT: StepStatus.PASSED, Kind.SLEEP: StepStatus.PASSED, Kind.ROLLBACK: StepStatus.ARMED}


def _do_status(call: StepCall, kind: Kind) -> StepStatus:
    if call.outcome is Outcome.DONE:
        return _DONE.get(kind, StepStatus.DONE)
    if call.outcome is None:
        return StepStatus.WAITING if kind in _DONE else StepStatus.SENT
    if call.outcome is Outcome.SKIPPED:
        return StepStatus.SKIPPED
    if call.outcome in IN_DOUBT:
        return StepStatus.UNKNOWN
    return StepStatus.FAILED if call.outcome is Outcome.FAILED else StepStatus.NOT_DONE


def _undo_status(call: StepCall) -> StepStatus:
    if call.outcome is Outcome.DONE:
        return StepStatus.COMPENSATED
    if call.outcome is None:
        return StepStatus.COMPENSATING
    return StepStatus.COMPENSATION_UNKNOWN if call.outcome in IN_DOUBT else StepStatus.COMPENSATION_FAILED
