"""Child sagas. A child is a run of its own, which its parent commands, settles and undoes as it would a participant.

A child reports its status with a revision, so that reports may be lost, repeated or reordered. The revision rises
only when the child stops or resumes: it is even while the child is stopped, and odd otherwise.
"""

from copy import copy

from sagaflow.core.definition.app import Definitions, find_saga
from sagaflow.core.engine import rewinds, rollback
from sagaflow.core.engine.advance import advance, advance_after_outcome, cancel
from sagaflow.core.engine.replies import on_outcome
from sagaflow.core.engine.starts import begin, create
from sagaflow.core.engine.transition import Mode, Transition
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.messages import ChildCommand, ChildReport, Reply
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import Kind, Plan
from sagaflow.core.protocol.state import Origin
from sagaflow.core.protocol.status import AT_REST, FINAL, Direction, Failure, Outcome, Status
from sagaflow.core.values.intake import from_model

_BY_PARENT = "parent_rolls_back"


# The child's side


def create_child(definitions: Definitions, command: ChildCommand, now: float, uid: str, mode: Mode) -> Transition:
    """A settle creates the run too. If it has overtaken the command, that command then finds the run rolled back."""
    origin = _origin_for(command, now, uid)
    transition = create(find_saga(definitions, origin), origin, now, mode)
    transition.head.parent_round, transition.head.callers = (command.direction, command.round), command.callers
    if command.direction is Direction.UNDO:
        transition.end(Status.ABANDONED, "it was asked to roll back, and there is no record of what it did")
    elif not command.settle:
        begin(transition)
    return transition


def take_command(definitions: Definitions, transition: Transition, command: ChildCommand) -> None:
    """A lost child gets its input from its parent again, and catches up with no person's help."""
    rewinds.give_origin(definitions, transition, _origin_for(command, transition.now, transition.run.origin.uid))
    transition.head.parent_round, transition.head.callers = (command.direction, command.round), command.callers
    if transition.head.status not in FINAL:
        transition.resume()
        begin(transition)


def _origin_for(command: ChildCommand, now: float, uid: str) -> Origin:
    origin = Origin(command.id, uid, command.saga, command.version, now, command.labels, Plan(), command.input)
    origin.parent, origin.correlation_id, origin.trace = command.parent, command.correlation_id, command.trace
    origin.context, origin.input_meta = command.context, from_model(Encoded(command.input, command.input_meta)).meta
    return origin


def on_child_command(transition: Transition, command: ChildCommand) -> None:
    head, order = transition.head, (command.direction, command.round)
    if transition.run.origin.parent != command.parent or head.parent_round is None:
        return
    head.orphaned = head.orphaned or command.abandoned
    transition.reports_to_parent |= head.status in AT_REST or head.stops > 0
    if order < head.parent_round:  # "do" sorts before "undo".
        return
    is_retry = order > head.parent_round and command.direction is head.parent_round[0]
    head.parent_round, head.callers = order, command.callers
    cause = Failure("", _BY_PARENT, f'its parent "{command.parent.id}" rolls back')
    if command.failure and not head.cause:
        head.parent_failure = command.failure
    if command.direction is Direction.UNDO and head.status is Status.COMPLETED:
        head.cause, head.watchers = cause, ()
        rollback.begin(transition)
        advance(transition)
    elif is_retry and head.status is Status.STOPPED:
        transition.note("retry", by="its parent")
        transition.resume(retry=True)
        advance(transition)
    if command.settle and head.direction is Direction.DO and head.status not in FINAL and not head.cancel:
        transition.note("cancel", by="its parent")
        cancel(transition, cause)


# The parent's side


def on_child_report(transition: Transition, report: ChildReport) -> None:
    head, calls = transition.head, transition.run.calls
    action = calls.get((report.step, Direction.DO))
    if (
        action is None
        or transition.planned(report.step).kind is not Kind.CHILD
        or report.child != transition.child_of(action)
    ):
        return
    old = calls.get((report.step, Direction.UNDO), action)
    if old.outcome is not None or report.revision < max(old.child_revision or 0, action.child_revision or 0):
        return
    call, failure = copy(old), report.failure
    call.child_revision = report.revision
    said = f'child run "{report.child}" is {report.status}'
    if failure:
        said = clip(f"{said} ({failure.step + ': ' if failure.step else ''}{failure.message or failure.code})")
    if outcome := _outcome(report, call.direction):
        reply = Reply(
            saga=report.saga,
            id=report.id,
            uid=report.uid,
            contract=report.saga,
            step=call.step,
            direction=call.direction,
            round=call.round,
            outcome=outcome,
        )
        if call.direction is Direction.DO:
            reply.result, reply.result_meta = report.output, report.output_meta
        if outcome is not Outcome.DONE:
            reply.code, reply.message = failure.code if failure else None, said
        return on_outcome(transition, call, reply)
    flight = head.flights.get(call.step)
    if flight is None or head.status in FINAL or report.status in FINAL:
        return
    if report.reason != flight.stuck or (report.reason and said != old.message):
        call.message, flight.stuck = said, report.reason
        transition.note("child", transition.record_call(call), said)
        advance_after_outcome(transition)
    elif call != old:
        transition.record_call(call)  # Keep the new revision, so that a late report of an earlier stop is ignored.


def _outcome(report: ChildReport, direction: Direction) -> Outcome | None:
    if report.status is Status.ABANDONED:
        return Outcome.UNKNOWN
    if direction is Direction.UNDO:
        return Outcome.DONE if report.status is Status.COMPENSATED else None
    if report.status is Status.COMPENSATED:
        return Outcome.BLOCKED if report.failure and report.failure.code == _BY_PARENT else Outcome.FAILED
    return Outcome.DONE if report.status is Status.COMPLETED else None
