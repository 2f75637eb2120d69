"""What a person may do to a run. An action that does not apply raises before it changes anything.

`settle` and `resolve` establish what happened and leave a stopped run stopped. `retry` and `cancel` move it.
"""

from copy import copy

from sagaflow.core.engine import evidence, orphans
from sagaflow.core.engine.advance import advance, advance_after_outcome, cancel
from sagaflow.core.engine.corrections import correct
from sagaflow.core.engine.signals import on_signal
from sagaflow.core.engine.transition import Transition
from sagaflow.core.engine.user_code import source_for_checking
from sagaflow.core.protocol.errors import InvalidInput, Refused
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.limits import clip
from sagaflow.core.protocol.messages import Action, Verb
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.report import MAY_STAND, STANDS, failed_in_doubt, report
from sagaflow.core.protocol.state import StepCall
from sagaflow.core.protocol.status import FINAL, IN_DOUBT, Cancel, Direction, Failure, Outcome, Status
from sagaflow.core.values import intake


def act(transition: Transition, action: Action) -> None:
    """Apply an action or a signal once, however often its message is delivered."""
    head = transition.head
    # A client that names no request gets the default "0", and its actions cannot be told from one another.
    request = None if action.request == "0" else f"{action.client or ''}/{action.request}"
    if request and (request in transition.run.requests or action.request == head.last_request):
        return
    if head.lost and action.verb is not Verb.ABANDON:
        raise Refused(
            f'Run "{action.id}" was lost when the database went back, and has no input to go on with. '
            "Repeat its start, or abandon it."
        )
    notes = len(transition.entry.notes)
    if action.verb is not Verb.SIGNAL:
        _check_applies(head, action)
    _VERBS[action.verb](transition, action)
    if request and len(transition.entry.notes) > notes:
        transition.record_request(request)


def _check_applies(head: Head, action: Action) -> None:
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


def _note_action(transition: Transition, action: Action) -> None:
    transition.note(action.verb.value, text=action.why, by=action.by)


def _commands_in_flight(transition: Transition) -> list[str]:
    return [name for name in transition.head.flights if transition.planned(name).kind in (Kind.STEP, Kind.ROLLBACK)]


def _retry(transition: Transition, action: Action) -> None:
    if action.input is not None:
        correct(transition, action)
    _note_action(transition, action)
    transition.resume(retry=True)
    advance(transition)


def _settle(transition: Transition, action: Action) -> None:
    silent = _commands_in_flight(transition)
    ended = [transition.call(name) for name in transition.head.ended if transition.planned(name).kind is not Kind.CHILD]
    calls_in_doubt = [call for call in ended if call.outcome in IN_DOUBT]
    if not silent and not calls_in_doubt:
        raise Refused(f'Run "{action.id}" has no step in doubt, so there is nothing to settle.')
    _note_action(transition, action)
    for name in silent:
        transition.settle(name)
    for call in calls_in_doubt:
        transition.send_new_round(
            call, settle=True
        )  # "unknown" closed its round. In a new one, `reconcile` is asked again.


def _cancel(transition: Transition, action: Action) -> None:
    head = transition.head
    if head.direction is Direction.UNDO or head.cancel is Cancel.REFUSED:
        return
    asked = all(flight.settling for flight in head.flights.values())
    if head.cancel is Cancel.REQUESTED and (head.status in FINAL or (asked and head.flights)):
        return
    _note_action(transition, action)
    if head.status in FINAL and not transition.run.point_of_no_return():
        return transition.refuse_cancel(f"the run is {head.status}")
    step = transition.run.step
    cancel(transition, Failure(step.name if step else "", "cancelled", action.why or f"by {action.by}"))


def _resolve(transition: Transition, action: Action) -> None:
    call = copy(_to_resolve(transition, action))
    if action.done is None:
        raise Refused(f'Say whether step "{call.step}" of run "{action.id}" is done or not done.')
    call.outcome, call.result, call.result_meta = Outcome.DONE if action.done else Outcome.BLOCKED, None, None
    if action.done and call.direction is Direction.DO:
        codec = source_for_checking(transition, call.step, "result").result
        call.result, call.result_meta = intake.accept(codec, Encoded(action.result, action.result_meta))
    elif action.result is not None:
        what = "A compensation" if action.done else "A step that is not done"
        raise InvalidInput(f'{what} has no result, so nothing would use it. Resolve "{call.step}" without one.')
    call.resolved_by, call.code, call.message = action.by, None, None
    _note_action(transition, action)
    transition.note("resolved", transition.record_call(call), "done" if action.done else "not done", action.by)
    transition.head.stops += 1  # An action that was decided before this one no longer applies.
    transition.mode.after_outcome(transition, call)
    if transition.head.cause and call.direction is Direction.DO:
        advance_after_outcome(transition)


def _to_resolve(transition: Transition, action: Action) -> StepCall:
    calls = [transition.call(name) for name in transition.head.ended if action.step in (None, name)]
    found = [call for call in calls if call.outcome in IN_DOUBT] or [call for call in calls if call.resolved_by]
    if len(found) > 1:
        raise Refused(f'Run "{action.id}" has {len(found)} such steps. Say which one, as in "{found[0].step}".')
    if found:
        return found[0]
    for name in transition.head.flights:
        if action.step in (None, name) and transition.planned(name).kind is Kind.CHILD:
            raise Refused(
                f'Step "{name}" is the child run "{transition.child_of(transition.call(name))}". Resolve that run.'
            )
        if action.step in (None, name) and name in _commands_in_flight(transition):
            raise Refused(
                f'The participant has not answered for step "{name}" of run "{action.id}", and may still run '
                'it. Settle it first, and resolve it only if the answer is "unknown".'
            )
    raise Refused(f'Run "{action.id}" has no step whose outcome is unknown. Retry or cancel it.')


def _abandon(transition: Transition, action: Action) -> None:
    _note_action(transition, action)
    for name in _commands_in_flight(transition):
        transition.settle(name)  # This blocks a command that is still queued from running long afterwards.
    steps = report(transition.run).steps
    stand = ", ".join(step.name for step in steps if step.status in STANDS) or "none"
    doubted = failed_in_doubt(transition.run)
    may = ", ".join(step.name for step in steps if step.status in MAY_STAND or step.name in doubted) or "none"
    if lacking := evidence.unknown(transition.run):
        may = clip(f"{may}; before the database went back, {', '.join(map(str, lacking))}")
    running = orphans.unrested(transition)
    effects = "any effect may stand" if transition.run.damage else f"effects that stand: {stand}; that may stand: {may}"
    transition.end(Status.ABANDONED, effects, keep_locks=bool(running))
    for call in running if transition.head.locks else ():
        transition.note("keeps_locks", call, f'until child run "{transition.child_of(call)}" has come to rest')


_VERBS = {
    Verb.RETRY: _retry,
    Verb.SETTLE: _settle,
    Verb.CANCEL: _cancel,
    Verb.RESOLVE: _resolve,
    Verb.ABANDON: _abandon,
    Verb.SIGNAL: on_signal,
}
