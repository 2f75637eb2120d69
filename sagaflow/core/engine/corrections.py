"""Giving a stopped step another input, with which a retry then sends it.

The step must be known not to have happened, because it gets a new idempotency key.
"""

from copy import copy

from sagaflow.core.definition.step import Signal
from sagaflow.core.engine import evidence
from sagaflow.core.engine.failure_policy import blocking_calls, cause_for_rollback
from sagaflow.core.engine.transition import Transition
from sagaflow.core.engine.user_code import source_for_checking
from sagaflow.core.protocol.errors import InvalidInput, Refused
from sagaflow.core.protocol.messages import Action
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.secrets import MASK, has_mask, secrets_in
from sagaflow.core.protocol.state import REPLACED, StepCall
from sagaflow.core.protocol.status import NOT_DONE, Direction
from sagaflow.core.values import intake


def correct(transition: Transition, action: Action) -> None:
    call = copy(to_correct(transition, action.step))
    source = source_for_checking(transition, call.step, "input")
    assert not isinstance(source, Signal)
    input = intake.accept(source.input, Encoded(action.input, action.input_meta))
    if has_mask(input.data, secrets_in(transition.run.origin.plan, [input.meta])):
        raise InvalidInput(f'The input has "{MASK}" in a secret field, as `show` prints it. Give the real value.')
    transition.freeze_input(f"{REPLACED}{call.round} {call.step}", *transition.run.input_of(call.step))
    transition.replace_step_input(call.step, input)
    if transition.planned(call.step).kind is Kind.STEP:  # A child that has failed always gets a new id.
        call.failed_round, call.key = call.round, None
    transition.note("corrected", transition.record_call(call), by=action.by)


def to_correct(transition: Transition, name: str | None) -> StepCall:
    """The call that a retry would send with a corrected input. Raises `Refused` if there is none."""
    head, id = transition.head, transition.run.origin.id
    if head.direction is Direction.UNDO or head.cause or cause_for_rollback(transition):
        raise Refused(
            f'Run "{id}" rolls back when it is retried, and a compensation gets the input that its step had. '
            "Retry it without an input."
        )
    if evidence.unknown(transition.run):
        raise Refused(f'Run "{id}" must first catch up with its participants. Retry it without an input.')
    held_up = [*blocking_calls(transition), *map(transition.call, head.flights)]
    calls = [call for call in held_up if transition.planned(call.step).kind in (Kind.STEP, Kind.CHILD)]
    named = [call for call in calls if name in (None, call.step)]
    found = [call for call in named if call.outcome in NOT_DONE] or named
    if not found:
        at = f'It is at "{calls[0].step}"' if calls else "Retry it without an input"
        raise Refused(
            f'Run "{id}" has not stopped at {f"step {name!r:.200}" if name else "a step that it sent"}. {at}.'
        )
    if len(found) > 1 and found[0].outcome in NOT_DONE:
        raise Refused(f'Run "{id}" has {len(found)} steps that did not happen. Say which, as in "{found[0].step}".')
    _check_has_not_happened(transition, found[0])
    return found[0]


def _check_has_not_happened(transition: Transition, call: StepCall) -> None:
    if call.outcome in NOT_DONE and not (call.doubt or call.resolved_by):
        return
    if transition.planned(call.step).kind is Kind.CHILD:
        raise Refused(f'Step "{call.step}" is the child run "{transition.child_of(call)}". Correct that run.')
    advice = "Settle it first"
    if call.outcome is not None:
        advice = "It can be corrected once `reconcile`, or the handler with certain=True, has raised Failed"
    raise Refused(
        f'Step "{call.step}" of run "{transition.run.origin.id}" may have had its effect with the input that it has, '
        f"as far as its participant knows, and another input could repeat that. {advice}."
    )
