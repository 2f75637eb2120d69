"""What a signal does to a run. One that comes before its wait is kept. If several come, the first one counts."""

from typing import Any

from msgspec.structs import replace

from sagaflow.core.engine.advance import advance
from sagaflow.core.engine.transition import Transition
from sagaflow.core.engine.user_code import checked_signal
from sagaflow.core.protocol.errors import InvalidInput, Refused
from sagaflow.core.protocol.messages import Action
from sagaflow.core.protocol.payload import NO_META, Encoded
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import REJECTED, SENDER, StepCall
from sagaflow.core.protocol.status import FINAL, Direction, Status
from sagaflow.core.values import intake
from sagaflow.core.values.codec import Codec


def on_signal(transition: Transition, action: Action) -> None:
    run, name = transition.run, action.step or ""
    waits = [step.name for step in run.origin.plan.steps if step.kind is Kind.WAIT]
    if name not in waits:
        if not run.origin.plan.steps:
            raise Refused(f'Run "{action.id}" waits for version {run.origin.version}. Signal it once that is deployed.')
        raise InvalidInput(f'Saga "{action.saga}" has no signal "{name}". It has: {", ".join(waits) or "none"}.')
    value, source = Encoded(action.result, action.result_meta), transition.source(name)
    codec = source.result if source else None
    if codec:
        value = intake.accept(codec, value)
    elif not (meta := value.meta or NO_META).made_by:
        value = Encoded(value.data, replace(meta, made_by="program"))  # It is checked when the run comes to use it.
    if first := _first(transition, name, codec):
        return _check_repeat(transition, name, codec, first, value)
    call = run.calls.get((name, Direction.DO))
    passed = call and call.outcome and name not in transition.head.ended
    if transition.head.status in FINAL or transition.head.direction is Direction.UNDO or passed:
        raise Refused(f'Run "{action.id}" is {transition.head.status}, and no longer waits for signal "{name}".')
    transition.freeze_items(name, [value])
    transition.freeze_input(SENDER + name, action.by)
    transition.note("signal", StepCall(name, Direction.DO, transition.now), action.why, action.by)
    advance(transition)


def _first(transition: Transition, name: str, codec: Codec[Any] | None) -> Encoded | None:
    """The value that counts, if one has come. A run that has stopped for a rejected value takes another."""
    run, call = transition.run, transition.run.calls.get((name, Direction.DO))
    if signal := run.signal(name):
        try:
            return checked_signal(codec, signal) if codec else signal
        except InvalidInput:  # An orchestrator without the saga's version stored it unchecked.
            return signal if run.is_done(name) else None
    is_rejected = call and call.code == "rejected" and transition.head.status is not Status.STOPPED
    return run.kept(REJECTED + name) if is_rejected else None


def _check_repeat(transition: Transition, name: str, codec: Codec[Any] | None, first: Encoded, value: Encoded) -> None:
    """Refuse another value, so that its sender does not believe in a decision that has been dropped."""
    if first.data == value.data or (codec and intake.is_same_value(codec, first, value, as_set=True)):
        return
    sender = transition.run.inputs.get(SENDER + name)
    raise Refused(
        f'Run "{transition.run.origin.id}" already has signal "{name}"{f" from {sender}" if sender else ""}, and the '
        f"first one counts. This one {'has' if codec else 'may have'} another value, and is not used."
    )
