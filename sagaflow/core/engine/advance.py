"""How a run moves on from what is known.

- Actions go in order, and those of one parallel group or fan-out together.
- A run that has a `cause` sends nothing new, and rolls back as soon as it may.
- Once an irreversible step is done, nothing rolls the run back.
"""

from sagaflow.core.engine import locks, rollback, user_code
from sagaflow.core.engine.failure_policy import (
    CHILD_STOPPED,
    cause_for_rollback,
    clear_the_way,
    doubts,
    rolls_back,
    stopped_child,
)
from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.status import MOVING, Cancel, Direction, Failure, Reason, Status

__all__ = ["CODE_RECHECK", "advance", "cancel", "resume_if_nobody_is_needed", "rolls_back"]

CODE_RECHECK = 1.0


def advance(turn: Turn) -> None:
    """Act on every outcome, until the run is at rest or waits for something."""
    head = turn.head
    if head.status is not Status.PENDING:  # A pending run may still be waiting for its version.
        head.check_at = None
    if head.status not in MOVING:
        return
    try:
        while head.direction is Direction.DO and not _must_roll_back(turn):
            if not _forward(turn):
                return
    except user_code.NoCode:
        head.check_at = turn.now + CODE_RECHECK  # An orchestrator that has the code takes it from here.
    except user_code.Fault as fault:
        turn.stop(Reason.DEFINITION_ERROR, fault.failure)
    else:
        if head.direction is Direction.DO and rollback.prepare(turn):
            rollback.begin(turn)
        if head.direction is Direction.UNDO:
            rollback.undo_next(turn)


def _must_roll_back(turn: Turn) -> bool:
    head = turn.head
    if head.cause and (step := turn.run.point_of_no_return()):
        head.cause = None
        if head.cancel:
            _refuse_cancel(turn, step)
    head.cause = head.cause or cause_for_rollback(turn)
    return head.cause is not None


def _forward(turn: Turn) -> bool:
    """Take the group under way as far as it can go. Returns whether to look again."""
    head, plan = turn.head, turn.run.origin.plan
    if not plan.steps:
        raise user_code.NoCode
    group = plan.groups[head.position]
    if not _is_admitted(turn, group[0]) or not clear_the_way(turn):
        return False
    for name in head.ended:
        user_code.check_result(turn, name)
    head.ended = ()
    for step in group:  # Every input is built first, so that a bad builder leaves nothing in flight.
        if step.name not in head.cursors:
            user_code.reach(turn, step)
    for step in group:
        _send_more(turn, step)
        if head.ended:
            return True
    if head.flights:
        return False
    if head.position + len(group) < len(plan.steps):
        head.position, head.cursors = head.position + len(group), {}
        return True
    user_code.make_output(turn, group[-1])
    turn.end(Status.COMPLETED)
    return False


def _is_admitted(turn: Turn, step: PlannedStep) -> bool:
    """Take the run's locks, and then start its clock."""
    head, plan = turn.head, turn.run.origin.plan
    if step.kind is Kind.ROLLBACK:
        return True  # A leading `on_rollback` also covers a run that never gets its locks.
    if plan.locking:
        user_code.choose_locks(turn, step)
        if not locks.take(turn):
            return False
    if plan.timeout and head.expires_at is None:
        head.expires_at = turn.now + plan.timeout
    return True


def _send_more(turn: Turn, step: PlannedStep) -> None:
    head, run = turn.head, turn.run
    sent = head.cursors[step.name]
    if sent < (size := run.size(step)):
        room = step.fan_out - sum(turn.planned(name) is step for name in head.flights) if step.fan_out else 1
        head.cursors[step.name] = min(size, sent + room)
        for index in range(sent, head.cursors[step.name]):
            turn.send_first(step.item(index))
    if step.kind is Kind.WAIT and step.name in head.flights and (signal := run.inputs.get(step.name)):
        user_code.take_signal(turn, step, signal[0])


def cancel(turn: Turn, cause: Failure) -> None:
    """Ask for a rollback. It is decided once the outcome of everything that was sent is known."""
    head = turn.head
    if step := turn.run.point_of_no_return():
        return _refuse_cancel(turn, step)
    head.cancel, head.cause = Cancel.REQUESTED, head.cause or cause
    if not doubts(turn):
        turn.resume()
    for name in list(head.flights):
        turn.settle(name)
    advance(turn)


def _refuse_cancel(turn: Turn, step: PlannedStep) -> None:
    turn.refuse_cancel(f'step "{step.name}" is done: {step.irreversible}')


def resume_if_nobody_is_needed(turn: Turn) -> None:
    """Act on news. A run that is not moving goes on only if this is all that it was waiting for."""
    head = turn.head
    if head.status is Status.STOPPED and not doubts(turn):
        _reconsider_stop(turn)
    elif head.status is Status.PENDING and cause_for_rollback(turn):
        turn.resume()  # A rollback needs no slot.
    advance(turn)


def _reconsider_stop(turn: Turn) -> None:
    """A stop ends by itself if it is for a child, before a rollback, or for a settle of the run's own."""
    head, failure = turn.head, turn.head.failure
    if failure and failure.code == CHILD_STOPPED and turn.planned(failure.step).kind is Kind.CHILD:
        if child := stopped_child(turn):
            head.reason, head.failure = child  # The child that it first named may have moved on.
        is_over = child is None
    elif head.cause and head.direction is Direction.DO:
        is_over = not head.flights
    else:
        by_itself = head.reason is Reason.DEADLINE and turn.run.origin.plan.on_deadline == "settle"
        is_over = by_itself and not any(flight.settling for flight in head.flights.values())
    if is_over:
        turn.resume()
