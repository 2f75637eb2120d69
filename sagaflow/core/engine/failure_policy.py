"""Outcomes that a run cannot pass, and what it does about each: roll back, stop, or send the call again."""

from sagaflow.core.engine import evidence
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.state import RunState, StepCall
from sagaflow.core.protocol.status import IN_DOUBT, Direction, Failure, Outcome, Reason

CHILD_STOPPED = "child_stopped"

_REASONS = {Outcome.FAILED: Reason.FAILED, Outcome.ERRORED: Reason.ERROR, Outcome.INVALID: Reason.DEFINITION_ERROR}


def rolls_back(run: RunState, call: StepCall) -> bool:
    """Whether the saga's policy answers this outcome with a rollback."""
    if call.outcome is Outcome.FAILED:
        policy = _on_failure(run, call)
    else:
        policy = run.origin.plan.on_error if call.outcome in (Outcome.ERRORED, Outcome.UNKNOWN) else "stop"
    return policy == "compensate" and call.direction is Direction.DO and not run.point_of_no_return()


def _on_failure(run: RunState, call: StepCall) -> str:
    step = run.origin.plan.find(call.step)
    return (step and step.on_failure) or run.origin.plan.on_failure


def _passes(run: RunState, call: StepCall) -> bool:
    if call.outcome is Outcome.FAILED and call.direction is Direction.DO:
        return _on_failure(run, call) == "continue"
    return call.outcome is Outcome.DONE


def blocking_calls(transition: Transition) -> list[StepCall]:
    return [call for call in map(transition.call, transition.head.ended) if not _passes(transition.run, call)]


def calls_in_doubt(transition: Transition) -> list[StepCall]:
    return [call for call in map(transition.call, transition.head.ended) if call.outcome in IN_DOUBT]


def failure_of(call: StepCall) -> Failure:
    return Failure(call.step, call.code or str(call.outcome), call.message or "")


def cause_for_rollback(transition: Transition) -> Failure | None:
    for call in blocking_calls(transition):
        if call.outcome not in IN_DOUBT and rolls_back(transition.run, call):
            return failure_of(call)
    return None


def stopped_child(transition: Transition) -> tuple[Reason, Failure] | None:
    for name, flight in transition.head.flights.items():
        if flight.stuck:
            return flight.stuck, Failure(name, CHILD_STOPPED, transition.call(name).message or "")
    return None


def stop_at(transition: Transition, call: StepCall) -> None:
    reason = _REASONS.get(call.outcome or Outcome.UNKNOWN, Reason.UNKNOWN)
    if call.direction is Direction.UNDO and reason in (Reason.FAILED, Reason.ERROR):
        reason = Reason.COMPENSATION_FAILED
    transition.stop(reason, failure_of(call))


def stop_if_blocked(transition: Transition, calls: list[StepCall]) -> bool:
    """Stop at the first of these calls, or else at a child that is stopped. Returns whether it did."""
    if calls:
        stop_at(transition, calls[0])
    elif child := stopped_child(transition):
        transition.stop(*child)
    else:
        return False
    return True


def resend_or_stop(transition: Transition) -> bool:
    """Resend the calls that a retry covers or a settle blocked. For any other bad outcome, stop and return False."""
    if transition.finish_resuming():
        _retry(transition)
    blocking = blocking_calls(transition)
    if blocking and not calls_in_doubt(transition) and _stop_if_held_up(transition, blocking):
        return False
    if blocking or transition.head.flights:
        if stop_if_blocked(
            transition, calls_in_doubt(transition) or [call for call in blocking if call.outcome is not Outcome.BLOCKED]
        ):
            return False
        for call in blocking:
            transition.send_new_round(call)
    return True


def _stop_if_held_up(transition: Transition, blocking: list[StepCall]) -> bool:
    """A wait or a sleep that a cancel has ended is begun again."""
    calls = [c for c in blocking if c.outcome is not Outcome.BLOCKED or transition.planned(c.step).kind not in LOCAL]
    return bool(calls) and evidence.stop_if_held_up(transition, calls[0].step)


def _retry(transition: Transition) -> None:
    ask_first = transition.mode.settles_before_retry(transition.head)
    for name, flight in list(transition.head.flights.items()):
        # A child is retried only if it is known to be stopped.
        if flight.stuck or transition.planned(name).kind in (Kind.STEP, Kind.ROLLBACK):
            transition.settle(name) if ask_first else transition.send_new_round(transition.call(name))
    for call in blocking_calls(transition):
        transition.send_new_round(call, settle=ask_first)
