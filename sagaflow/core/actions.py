"""What a person may do to a run. An action that does not apply raises before it changes anything.

`settle` and `resolve` establish what happened and leave a stopped run stopped. `retry` and `cancel` move it.
"""

from sagaflow.core.errors import Refused
from sagaflow.core.messages import Action, Verb
from sagaflow.core.state import (
    FINAL,
    IN_DOUBT,
    Cancel,
    Direction,
    Failure,
    Outcome,
    Reason,
    Status,
    clone,
)
from sagaflow.core.turn import Turn
from sagaflow.core.view import MAY_STAND, STANDS, report


def act(turn: Turn, action: Action) -> None:
    head = turn.head
    if action.request == head.last_request != "0":
        return
    stopped = head.status is Status.STOPPED
    if action.stop is not None and not (stopped and action.stop == head.stops):
        raise Refused(
            f'Run "{action.id}" has moved on since stop {action.stop}, which this {action.verb} answers, '
            f"and is now {head.status}. Look at it again."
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


def _retry(turn: Turn, action: Action) -> None:
    call, was_silent = turn.run.call, turn.head.reason is Reason.DEADLINE
    _record(turn, action)
    turn.resume()
    if call is None or call.outcome is Outcome.DONE or (was_silent and turn.rolls_back(call)):
        turn.go_on()
    elif call.outcome is None and turn.head.cancel is Cancel.REQUESTED and call.direction is Direction.DO:
        turn.settle()
    else:
        turn.send_again(call)


def _settle(turn: Turn, action: Action) -> None:
    call = turn.run.call
    if call is None or not (call.outcome is None or call.outcome in IN_DOUBT):
        raise Refused(f'Run "{action.id}" has no step in doubt, so there is nothing to settle.')
    _record(turn, action)
    # "unknown" closed its round. In a new one, `reconcile` is asked again.
    turn.settle() if call.outcome is None else turn.send_again(call, settle=True)


def _cancel(turn: Turn, action: Action) -> None:
    head, run = turn.head, turn.run
    if head.direction is Direction.UNDO or head.cancel is Cancel.REFUSED:
        return
    if head.cancel is Cancel.REQUESTED and (head.settling or head.status in FINAL):
        return
    _record(turn, action)
    if step := run.point_of_no_return():
        return turn.refuse_cancel(f'step "{step.name}" is done: {step.irreversible}')
    if head.status in FINAL:
        return turn.refuse_cancel(f"the run is {head.status}")
    head.cancel = Cancel.REQUESTED
    head.cause = head.cause or Failure(
        run.step.name if run.step else "", "cancelled", action.why or f"cancelled by {action.by}"
    )
    if run.call and run.call.outcome in IN_DOUBT:
        return  # It stays stopped. The cancel is decided when the outcome is known.
    turn.resume()
    turn.settle() if turn.in_flight else turn.go_on()


def _resolve(turn: Turn, action: Action) -> None:
    call = turn.run.call
    if call and call.outcome is None:
        raise Refused(
            f'The participant has not answered for step "{call.step}" of run "{action.id}", and may still run '
            'it. Settle it first, and resolve it only if the answer is "unknown".'
        )
    if call is None or not (call.outcome in IN_DOUBT or call.resolved_by):
        raise Refused(f'Run "{action.id}" has no step whose outcome is unknown. Retry or cancel it.')
    if action.done is None:
        raise Refused(f'Say whether step "{call.step}" of run "{action.id}" is done or not done.')
    call = clone(call)
    call.outcome, call.result = Outcome.DONE if action.done else Outcome.BLOCKED, None
    if action.done and call.direction is Direction.DO:
        if (stage := turn.stage()) is None:
            raise Refused(
                f'The orchestrator that was asked lacks step "{call.step}" of version '
                f"{turn.run.origin.version}, so it cannot check the result. Deploy that version and ask again."
            )
        call.result = stage.step.result.normalise(action.result)
    call.resolved_by, call.code, call.message = action.by, None, None
    _record(turn, action)
    turn.note("resolved", turn.put(call), "done" if action.done else "not done", action.by)
    turn.head.stops += 1  # An action that was decided before this one no longer applies.
    if turn.head.cancel is Cancel.REQUESTED and call.direction is Direction.DO:
        turn.resume()
        turn.go_on()


def _abandon(turn: Turn, action: Action) -> None:
    _record(turn, action)
    if turn.in_flight:
        turn.settle()  # Sent once, so that a command that is still queued does not run long afterwards.
    steps = report(turn.run).steps
    stand = ", ".join(step.name for step in steps if step.status in STANDS) or "none"
    may = ", ".join(step.name for step in steps if step.status in MAY_STAND) or "none"
    turn.end(Status.ABANDONED, f"effects that stand: {stand}; that may stand: {may}")


_VERBS = {
    Verb.RETRY: _retry,
    Verb.SETTLE: _settle,
    Verb.CANCEL: _cancel,
    Verb.RESOLVE: _resolve,
    Verb.ABANDON: _abandon,
}
