"""The messages that a run sends, and how each survives a crash between its change's commit and its publish."""

from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.keys import idempotency_key, record_key
from sagaflow.core.protocol.messages import ChildCommand, ChildReport, Command, Envelope, Event
from sagaflow.core.protocol.plan import PlannedStep
from sagaflow.core.protocol.secrets import mask, secrets_in
from sagaflow.core.protocol.state import Parent, RunState, StepCall
from sagaflow.core.protocol.status import FINAL, Direction, Failure, Status


def needs_outbox(message: Envelope, head: Head) -> bool:
    """Whether the message must be stored with the change that sends it, until the broker has confirmed it.

    The others need no copy. The run's own timers repeat a marker, and a command that it is waiting on. A client
    repeats a request that gets no answer.
    """
    if isinstance(message, Command):
        return bool(message.hold) or head.status in FINAL
    return isinstance(message, Event | ChildReport)


def command(run: RunState, step: PlannedStep, call: StepCall, *, settle: bool) -> Command:
    origin, policy = run.origin, step.policy(undo=call.direction is Direction.UNDO)
    input = run.input_of(call.step)
    message = Command(
        saga=origin.saga,
        id=origin.id,
        uid=origin.uid,
        contract=step.contract,
        step=call.step,
        direction=call.direction,
        round=call.round,
        settle=settle,
        sent_at=call.sent_at,
        failed_round=call.failed_round,
        deadline=policy.deadline,
        retry=policy.retry,
        keep=step.keep is not None,
        input=input.data,
        input_meta=input.meta,
        correlation_id=origin.correlation_id,
        trace=origin.trace,
        context=origin.context,
        callers=run.head.callers,
    )
    if call.direction is Direction.UNDO:
        action = run.calls[call.step, Direction.DO]
        message.result, message.result_meta, message.failure = action.result, action.result_meta, _first_cause(run)
        message.action_key = action.key or idempotency_key(
            record_key(origin.uid, call.step, Direction.DO), action.failed_round
        )
    return message


def _first_cause(run: RunState) -> Failure | None:
    """What began the rollback, here or in the run's parent."""
    return run.head.cause and (run.head.parent_failure or run.head.cause)


def child_command(run: RunState, step: PlannedStep, call: StepCall, *, settle: bool) -> ChildCommand:
    origin, input = run.origin, run.input_of(call.step)
    caller = Evidence(origin.saga, origin.id, origin.uid, call.step, call.direction, call.round, call.failed_round)
    return ChildCommand(
        saga=step.contract,
        id=run.child_id(call.step),
        parent=Parent(origin.saga, origin.id, origin.uid, call.step),
        version=step.version or 1,
        direction=call.direction,
        round=call.round,
        settle=settle,
        input=input.data,
        input_meta=input.meta,
        failure=_first_cause(run),
        callers=(*(run.head.callers or ()), caller),
        labels=origin.labels,
        correlation_id=origin.correlation_id or origin.id,
        trace=origin.trace,
        context=origin.context,
    )


def report_to_parent(run: RunState, parent: Parent) -> ChildReport:
    """Its `revision` only puts reports in order: it rises at each stop and each resumption, and is even at a stop."""
    return ChildReport(
        saga=parent.saga,
        id=parent.id,
        uid=parent.uid,
        step=parent.step,
        child=run.origin.id,
        revision=2 * run.head.stops + (run.head.status is not Status.STOPPED),
        status=run.head.status,
        reason=run.head.reason,
        failure=run.head.failure or run.head.cause,
        output=run.output.data,
        output_meta=run.output.meta,
    )


def rest_event(run: RunState, now: float) -> Event:
    """The `RunCompleted`, `RunCompensated`, `RunAbandoned` or `RunStopped` of a run that has just come to rest."""
    origin, head = run.origin, run.head
    failure = head.failure or head.cause
    return Event(
        name=f"Run{head.status.title()}",
        id=f"{origin.uid[:40]}-{head.stop_event if head.status is Status.STOPPED else head.status}",
        at=now,
        correlation_id=origin.correlation_id or origin.id,
        trace=origin.trace,
        context=origin.context,
        causation_id=origin.id,
        data={
            "saga": origin.saga,
            "run_id": origin.id,
            "version": origin.version,
            "labels": origin.labels,
            "failure": failure and vars(failure).copy(),
            "reason": head.reason and head.reason.value,
            "output": mask(run.output.data, secrets_in(origin.plan, [run.output.meta])),
        },
    )
