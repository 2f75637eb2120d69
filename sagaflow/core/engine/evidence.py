"""How a run keeps to what its participants know, when its own record has gone back in time.

Evidence is a call that the record lacks. The run catches up by the ordinary rules: it sends those calls again, and
participants answer from their inboxes. These rules only keep it from going another way meanwhile:

- It does not roll back while a step that it has not reached may stand. It goes forward to that step first.
- If a compensation had been sent, it rolls back as soon as it has caught up.
- On the way it passes sleeps, and only asks about steps that it has no evidence of.
- If it needs a signal that was lost, or cannot get to a step that may stand, it stops as `diverged`.
"""

from collections.abc import Iterator

from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.evidence import DIVERGED, Evidence
from sagaflow.core.protocol.limits import MAX_STEPS, clip
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import NOT_DONE, Direction, Failure, Outcome, Reason


def is_known(run: RunState, evidence: Evidence) -> bool:
    """Whether the run's record has this call."""
    call = run.calls.get((evidence.step, evidence.direction))
    if call is None or call.outcome is Outcome.SKIPPED:
        return False
    return call.round >= evidence.round or call.outcome is Outcome.DONE


def unknown(run: RunState) -> list[Evidence]:
    """All that the run has still to catch up with."""
    return [one for calls in run.evidence.values() for one in calls.values() if not is_known(run, one)]


def standing(run: RunState, positions: range | None = None) -> Iterator[Evidence]:
    """The calls that the record lacks and that a rollback would have to undo, in the groups at those positions."""
    plan = run.origin.plan
    # Compensations go last first, so all that comes after the last one to be sent has been undone.
    undone = [plan.position_of(name) for name, direction in run.evidence if direction is Direction.UNDO]
    for (name, direction), calls in run.evidence.items():
        step, position = plan.find(name), plan.position_of(name)
        is_kept = step and step.keep and not step.irreversible
        if direction is Direction.UNDO or is_kept or position > min(undone, default=position):
            continue
        for one in calls.values() if positions is None or position in positions else ():
            undo = run.evidence_of(one.step, Direction.UNDO)
            if not (one.outcome in NOT_DONE or is_known(run, one) or (undo and undo.outcome is Outcome.DONE)):
                yield one


def ahead(transition: Transition, *, of_group: bool = False) -> Evidence | None:
    """A step that may stand, in a group that the run has not begun. With `of_group`, only beyond the present group."""
    run, head = transition.run, transition.head
    if not run.evidence or head.direction is Direction.UNDO:
        return None
    first = head.position + bool(of_group or head.cursors)
    return next(standing(run, range(first, MAX_STEPS)), None)


def cause_for_rollback(run: RunState) -> Failure | None:
    if not (run.evidence and _first_undo(run)) or run.point_of_no_return():
        return None
    return Failure("", "rewound", "it had begun to roll back before the database went back")


def _first_undo(run: RunState) -> Evidence | None:
    undos = (
        one for (_, direction), calls in run.evidence.items() if direction is Direction.UNDO for one in calls.values()
    )
    return next(undos, None)


def stop_if_undone(transition: Transition) -> bool:
    """Stop if a step had been undone, although this time the run has passed its point of no return."""
    run = transition.run
    if (undo := run.evidence and _first_undo(run)) and (step := run.point_of_no_return()):
        _stop(transition, undo.step, f'{undo}, but since then step "{step.name}" has been done, which cannot be undone')
        return True
    return False


def send(transition: Transition, name: str) -> None:
    """Send a call for the first time. One that is on the way to a later step, and has no evidence, is only asked."""
    is_unseen = ahead(transition, of_group=True) and not transition.run.evidence_of(name, Direction.DO)
    transition.send_first(name, settle=bool(is_unseen) and transition.planned(name).kind is Kind.STEP)


def pass_local_calls(transition: Transition) -> bool:
    """End a sleep that the run had passed, or stop at such a wait. Return whether the run can go on."""
    later = ahead(transition, of_group=True)
    for name, flight in list(transition.head.flights.items()) if later else ():
        kind, is_over = transition.planned(name).kind, (flight.deadline_at or transition.now + 1) <= transition.now
        if kind is Kind.SLEEP:
            transition.end_local_call(name, Outcome.DONE)
            return True
        if kind is Kind.WAIT and not is_over:
            _stop(transition, name, f'signal "{name}" had come and is lost, since {later}. Send it again, then retry')
            break
    return False


def stop_if_held_up(transition: Transition, name: str) -> bool:
    """Stop if the run had got past this call, which now has an outcome that it cannot pass."""
    if later := ahead(transition, of_group=True):
        call = transition.call(name)
        _stop(transition, name, f'step "{name}" is now {call.outcome}, but the run had got past it, since {later}')
    return later is not None


def settle_rest_of_group(transition: Transition) -> None:
    """A rollback must know of the items that were sent before, and that have not had their turn this time."""
    run = transition.run
    for one in list(standing(run)):
        step = run.origin.plan.find(one.step)
        is_new = step and step.name in transition.head.cursors and (one.step, Direction.DO) not in run.calls
        if step and is_new and one.step in run.names(step):
            transition.send_first(one.step, settle=True)


def stop_if_passed_over(transition: Transition, up_to: int = MAX_STEPS) -> bool:
    """Stop if a step at or before that position may stand, although this time the run has not sent it."""
    passed = next(standing(transition.run, range(up_to + 1)), None) if transition.run.evidence else None
    if passed:
        _stop(transition, passed.step, f"{passed}, but this time the run has gone a way that does not send it")
    return passed is not None


def _stop(transition: Transition, step: str, message: str) -> None:
    transition.stop(Reason.UNKNOWN, Failure(step, DIVERGED, clip(message)))
