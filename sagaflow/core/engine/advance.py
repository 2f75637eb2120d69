"""How a run moves on from what is known.

- Steps go in order, and those of one parallel group or fan-out together.
- A run that has a `cause` sends nothing new, and rolls back as soon as it may.
- Once an irreversible step is done, nothing rolls the run back.
"""

from sagaflow.core.engine import evidence, locks, rollback, user_code
from sagaflow.core.engine.failure_policy import (
    CHILD_STOPPED,
    calls_in_doubt,
    cause_for_rollback,
    resend_or_stop,
    stopped_child,
)
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.status import MOVING, Cancel, Direction, Failure, Reason, Status

CODE_RECHECK = 1.0
"""How soon a run is offered again to the orchestrators that have its version, when this one lacks it."""


def advance(transition: Transition) -> None:
    """Act on every outcome, until the run is at rest or waits for something."""
    head = transition.head
    if head.status is not Status.PENDING:  # A pending run may still be waiting for its version.
        head.check_at = None
    if head.status not in MOVING:
        return
    try:
        while head.direction is Direction.DO and not _must_roll_back(transition):
            if not _forward(transition):
                return
    except user_code.NoCode:
        head.check_at = transition.now + CODE_RECHECK
    except user_code.Fault as fault:
        user_code.stop_for(transition, fault)
    else:
        if head.direction is Direction.DO and rollback.prepare(transition):
            rollback.begin(transition)
        if head.direction is Direction.UNDO:
            rollback.undo_next(transition)


def _must_roll_back(transition: Transition) -> bool:
    head = transition.head
    if head.cause and (step := transition.run.point_of_no_return()):
        head.cause = None
        if head.cancel:
            _refuse_cancel(transition, step)
    if evidence.ahead(transition):
        return False
    head.cause = head.cause or cause_for_rollback(transition) or evidence.cause_for_rollback(transition.run)
    return head.cause is not None


def _forward(transition: Transition) -> bool:
    """Send what the present group of steps needs, or move to the next group. Return whether to call it again."""
    head, plan = transition.head, transition.run.origin.plan
    if not transition.run.origin.has_plan:
        raise user_code.NoCode
    if evidence.stop_if_undone(transition):
        return False
    group = plan.groups[head.position]
    if not _is_admitted(transition, group[0]) or not resend_or_stop(transition):
        return False
    for name in head.ended:
        user_code.check_result(transition, name)
    head.ended = ()
    for step in group:  # Every input is built first, so that a bad builder leaves nothing in flight.
        if step.name not in head.cursors:
            user_code.reach(transition, step)
    for step in group:
        _send_more(transition, step)
        if head.ended:
            return True
    if head.flights:
        return evidence.pass_local_calls(transition)
    if evidence.stop_if_passed_over(transition, head.position):
        return False
    if head.position + len(group) < len(plan.steps):
        head.position, head.cursors = head.position + len(group), {}
        return True
    user_code.make_output(transition, group[-1])
    transition.end(Status.COMPLETED)
    return False


def _is_admitted(transition: Transition, step: PlannedStep) -> bool:
    """Take the run's locks, and then start the saga's `timeout`. Return False while it waits for a lock."""
    head, plan = transition.head, transition.run.origin.plan
    if step.kind is Kind.ROLLBACK:
        return True  # A leading `on_rollback` also covers a run that never gets its locks.
    if plan.locking:
        user_code.choose_locks(transition, step)
        if not locks.take(transition):
            return False
    if plan.timeout and head.expires_at is None:
        head.expires_at = transition.now + plan.timeout
    return True


def _send_more(transition: Transition, step: PlannedStep) -> None:
    head, run = transition.head, transition.run
    sent = head.cursors[step.name]
    if sent < (size := run.size(step)):
        room = step.fan_out - sum(transition.planned(name) is step for name in head.flights) if step.fan_out else 1
        head.cursors[step.name] = min(size, sent + room)
        for index in range(sent, head.cursors[step.name]):
            evidence.send(transition, step.item(index))
    if step.kind is Kind.WAIT and step.name in head.flights and (signal := run.signal(step.name)):
        user_code.take_signal(transition, step, signal)


def cancel(transition: Transition, cause: Failure) -> None:
    """Ask for a rollback. It is decided once the outcome of everything that was sent is known."""
    head = transition.head
    if step := transition.run.point_of_no_return():
        return _refuse_cancel(transition, step)
    head.cancel, head.cause = Cancel.REQUESTED, head.cause or cause
    if not calls_in_doubt(transition):
        transition.resume()
    for name in list(head.flights):
        transition.settle(name)
    advance(transition)


def _refuse_cancel(transition: Transition, step: PlannedStep) -> None:
    transition.refuse_cancel(f'step "{step.name}" is done: {step.irreversible}')


def advance_after_outcome(transition: Transition) -> None:
    """Advance after a new outcome. A stopped run resumes only if it was waiting for that outcome and not a person."""
    head = transition.head
    if head.status is Status.STOPPED and not calls_in_doubt(transition):
        _reconsider_stop(transition)
    elif head.status is Status.PENDING and cause_for_rollback(transition):
        transition.resume()  # A run that will only roll back does not need its place under a `limit`.
    advance(transition)


def _reconsider_stop(transition: Transition) -> None:
    """Three kinds of stop end with no person: for a child, before a rollback, and under on_deadline="settle"."""
    head, failure = transition.head, transition.head.failure
    if failure and failure.code == CHILD_STOPPED and transition.planned(failure.step).kind is Kind.CHILD:
        if child := stopped_child(transition):
            head.reason, head.failure = child  # The child that it first named may have moved on.
        is_over = child is None
    elif head.cause and head.direction is Direction.DO:
        is_over = not head.flights
    else:
        by_itself = head.reason is Reason.DEADLINE and transition.run.origin.plan.on_deadline == "settle"
        is_over = by_itself and not any(flight.settling for flight in head.flights.values())
    if is_over:
        transition.resume()
