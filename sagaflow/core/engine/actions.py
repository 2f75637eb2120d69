"""What a person may do to a run. An action that does not apply raises before it changes anything.

`settle` and `resolve` establish what happened and leave a stopped run stopped. `retry` and `cancel` move it.
"""

from sagaflow.core.engine.advance import advance, cancel, resume_if_nobody_is_needed
from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.errors import InvalidInput, Refused
from sagaflow.core.protocol.messages import Action, Verb
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.report import MAY_STAND, STANDS, report
from sagaflow.core.protocol.state import Call, clone
from sagaflow.core.protocol.status import FINAL, IN_DOUBT, Cancel, Direction, Failure, Outcome, Status


def act(turn: Turn, action: Action) -> None:
    head = turn.head
    if action.verb is Verb.SIGNAL:
        return _signal(turn, action)
    if action.request == head.last_request != "0":
        return
    stopped = head.status is Status.STOPPED
    if action.stop is not None and not (stopped and action.stop == head.stops):
        raise Refused(
            f'Run "{action.id}" has moved on since stop {action.stop}, which this {action.verb} answers, '
            f"and is now {f'at stop {head.stops}' if stopped else head.status}. Look at it again."
        )
    if action.verb is not Verb.CANCEL and head.status in FINAL:
        raise Refused(f'Run "{action.id}" is {head.status}, which is final. There is nothing to {action.verb}.')
    if action.verb in (Verb.RETRY, Verb.RESOLVE) and action.stop is None:
        raise Refused(
            f'A {action.verb} must name the stop that it answers, and run "{action.id}" is {head.status}.'
            if stopped
            else f'Run "{action.id}" is {head.status}, not stopped. There is nothing to {action.verb}.'
        )
    _VERBS[action.verb](turn, action)
    head.last_request = action.request


def _record(turn: Turn, action: Action) -> None:
    turn.note(action.verb.value, text=action.why, by=action.by)


def _commands_in_flight(turn: Turn) -> list[str]:
    return [name for name in turn.head.flights if turn.planned(name).kind in (Kind.STEP, Kind.ROLLBACK)]


def _retry(turn: Turn, action: Action) -> None:
    _record(turn, action)
    turn.resume(retry=True)
    advance(turn)


def _settle(turn: Turn, action: Action) -> None:
    silent = _commands_in_flight(turn)
    ended = [turn.call(name) for name in turn.head.ended if turn.planned(name).kind is not Kind.CHILD]
    doubts = [call for call in ended if call.outcome in IN_DOUBT]
    if not silent and not doubts:
        raise Refused(f'Run "{action.id}" has no step in doubt, so there is nothing to settle.')
    _record(turn, action)
    for name in silent:
        turn.settle(name)
    for call in doubts:
        turn.send_again(call, settle=True)  # "unknown" closed its round. In a new one, `reconcile` is asked again.


def _cancel(turn: Turn, action: Action) -> None:
    head = turn.head
    if head.direction is Direction.UNDO or head.cancel is Cancel.REFUSED:
        return
    asked = all(flight.settling for flight in head.flights.values())
    if head.cancel is Cancel.REQUESTED and (head.status in FINAL or (asked and head.flights)):
        return
    _record(turn, action)
    if head.status in FINAL and not turn.run.point_of_no_return():
        return turn.refuse_cancel(f"the run is {head.status}")
    step = turn.run.step
    cancel(turn, Failure(step.name if step else "", "cancelled", action.why or f"by {action.by}"))


def _resolve(turn: Turn, action: Action) -> None:
    call = clone(_to_resolve(turn, action))
    if action.done is None:
        raise Refused(f'Say whether step "{call.step}" of run "{action.id}" is done or not done.')
    call.outcome, call.result = Outcome.DONE if action.done else Outcome.BLOCKED, None
    if action.done and call.direction is Direction.DO:
        call.result = _checked(turn, call.step, action.result, needed=True)
    call.resolved_by, call.code, call.message = action.by, None, None
    _record(turn, action)
    turn.note("resolved", turn.put(call), "done" if action.done else "not done", action.by)
    turn.head.stops += 1  # An action that was decided before this one no longer applies.
    turn.head.following = None
    if turn.head.cause and call.direction is Direction.DO:
        resume_if_nobody_is_needed(turn)


def _to_resolve(turn: Turn, action: Action) -> Call:
    calls = [turn.call(name) for name in turn.head.ended if action.step in (None, name)]
    found = [call for call in calls if call.outcome in IN_DOUBT] or [call for call in calls if call.resolved_by]
    if len(found) > 1:
        raise Refused(f'Run "{action.id}" has {len(found)} such steps. Say which one, as in "{found[0].step}".')
    if found:
        return found[0]
    for name in turn.head.flights:
        if action.step in (None, name) and turn.planned(name).kind is Kind.CHILD:
            raise Refused(f'Step "{name}" is the child run "{turn.child_of(turn.call(name))}". Resolve that run.')
        if action.step in (None, name) and name in _commands_in_flight(turn):
            raise Refused(
                f'The participant has not answered for step "{name}" of run "{action.id}", and may still run '
                'it. Settle it first, and resolve it only if the answer is "unknown".'
            )
    raise Refused(f'Run "{action.id}" has no step whose outcome is unknown. Retry or cancel it.')


def _checked(turn: Turn, name: str, value: Json, *, needed: bool) -> Json:
    step = turn.run.origin.plan.find(name)
    if step and (stage := turn.stage(step)) and stage.source:
        return stage.source.result.normalise(value)
    if needed:
        raise Refused(
            f'The orchestrator that was asked lacks step "{name}" of version '
            f"{turn.run.origin.version}, so it cannot check the result. Deploy that version and ask again."
        )
    return value  # It is checked when the run comes to use it.


def _abandon(turn: Turn, action: Action) -> None:
    _record(turn, action)
    for name in _commands_in_flight(turn):
        turn.settle(name)  # Sent once, so that a command that is still queued does not run long afterwards.
    steps = report(turn.run).steps
    stand = ", ".join(step.name for step in steps if step.status in STANDS) or "none"
    may = ", ".join(step.name for step in steps if step.status in MAY_STAND) or "none"
    turn.end(Status.ABANDONED, f"effects that stand: {stand}; that may stand: {may}")


def _signal(turn: Turn, action: Action) -> None:
    """An early signal is kept, and the first wins."""
    run, name = turn.run, action.step or ""
    waits = [step.name for step in run.origin.plan.steps if step.kind is Kind.WAIT]
    if name not in waits:
        if not run.origin.plan.steps:
            raise Refused(f'Run "{action.id}" waits for version {run.origin.version}. Signal it once that is deployed.')
        raise InvalidInput(f'Saga "{action.saga}" has no signal "{name}". It has: {", ".join(waits) or "none"}.')
    value = _checked(turn, name, action.result, needed=False)
    call = run.calls.get((name, Direction.DO))
    if _has_signal(turn, name) or (call and call.code == "rejected" and turn.head.status is not Status.STOPPED):
        return
    if action.request == turn.head.last_request != "0":
        return
    passed = call and call.outcome and name not in turn.head.ended
    if turn.head.status in FINAL or turn.head.direction is Direction.UNDO or passed:
        raise Refused(f'Run "{action.id}" is {turn.head.status}, and no longer waits for signal "{name}".')
    turn.freeze(name, [value])
    turn.note("signal", Call(name, Direction.DO, turn.now), action.why, action.by)
    turn.head.last_request = action.request
    advance(turn)


def _has_signal(turn: Turn, name: str) -> bool:
    """One that was taken unchecked, and proves not to fit its model, does not count as the first."""
    if signal := turn.run.inputs.get(name):
        try:
            _checked(turn, name, signal[0], needed=False)
        except InvalidInput:
            return turn.run.is_done(name)
    return bool(signal)


_VERBS = {
    Verb.RETRY: _retry,
    Verb.SETTLE: _settle,
    Verb.CANCEL: _cancel,
    Verb.RESOLVE: _resolve,
    Verb.ABANDON: _abandon,
}
