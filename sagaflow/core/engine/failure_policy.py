"""Outcomes that a run cannot pass, and what it does about each: roll back, stop, or send the call again."""

from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import Call, RunState
from sagaflow.core.protocol.status import IN_DOUBT, Direction, Failure, Outcome, Reason

CHILD_STOPPED = "child_stopped"

_REASONS = {Outcome.FAILED: Reason.FAILED, Outcome.ERRORED: Reason.ERROR, Outcome.INVALID: Reason.DEFINITION_ERROR}


def rolls_back(run: RunState, call: Call) -> bool:
    """Whether the saga's policy answers this outcome with a rollback."""
    if call.outcome is Outcome.FAILED:
        policy = _on_failure(run, call)
    else:
        policy = run.origin.plan.on_error if call.outcome in (Outcome.ERRORED, Outcome.UNKNOWN) else "stop"
    return policy == "compensate" and call.direction is Direction.DO and not run.point_of_no_return()


def _on_failure(run: RunState, call: Call) -> str:
    step = run.origin.plan.find(call.step)
    return (step and step.on_failure) or run.origin.plan.on_failure


def _passes(run: RunState, call: Call) -> bool:
    if call.outcome is Outcome.FAILED and call.direction is Direction.DO:
        return _on_failure(run, call) == "continue"
    return call.outcome is Outcome.DONE


def _troubles(turn: Turn) -> list[Call]:
    return [call for call in map(turn.call, turn.head.ended) if not _passes(turn.run, call)]


def doubts(turn: Turn) -> list[Call]:
    return [call for call in map(turn.call, turn.head.ended) if call.outcome in IN_DOUBT]


def failure_of(call: Call) -> Failure:
    return Failure(call.step, call.code or str(call.outcome), call.message or "")


def cause_for_rollback(turn: Turn) -> Failure | None:
    for call in _troubles(turn):
        if call.outcome not in IN_DOUBT and rolls_back(turn.run, call):
            return failure_of(call)
    return None


def stopped_child(turn: Turn) -> tuple[Reason, Failure] | None:
    for name, flight in turn.head.flights.items():
        if flight.stuck:
            return flight.stuck, Failure(name, CHILD_STOPPED, turn.call(name).message or "")
    return None


def stop_at(turn: Turn, call: Call) -> None:
    reason = _REASONS.get(call.outcome or Outcome.UNKNOWN, Reason.UNKNOWN)
    if call.direction is Direction.UNDO and reason in (Reason.FAILED, Reason.ERROR):
        reason = Reason.COMPENSATION_FAILED
    turn.stop(reason, failure_of(call))


def stop_if_held(turn: Turn, calls: list[Call]) -> bool:
    """Stop at the first of these calls, or else at a child that is stopped. Returns whether it did."""
    if calls:
        stop_at(turn, calls[0])
    elif child := stopped_child(turn):
        turn.stop(*child)
    else:
        return False
    return True


def clear_the_way(turn: Turn) -> bool:
    """Send again what a retry covers or a settle blocked. If anything else is in the way, stop and return False."""
    if turn.pick_up():
        _retry(turn)
    troubles = _troubles(turn)
    if troubles or turn.head.flights:
        if stop_if_held(turn, doubts(turn) or [call for call in troubles if call.outcome is not Outcome.BLOCKED]):
            return False
        for call in troubles:
            turn.send_again(call)
    return True


def _retry(turn: Turn) -> None:
    # A new round could run a step again whose failure the chain has already acted on. So ask first.
    ask_first = bool(turn.head.following)
    for name, flight in list(turn.head.flights.items()):
        # A child is retried only from a stop that the person has seen.
        if flight.stuck or turn.planned(name).kind in (Kind.STEP, Kind.ROLLBACK):
            turn.settle(name) if ask_first else turn.send_again(turn.call(name))
    for call in _troubles(turn):
        turn.send_again(call, settle=ask_first)
