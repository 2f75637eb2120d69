"""Finds the values of a stored run that an app's models would refuse, or would read differently."""

from collections.abc import Iterator
from typing import Any

from sagaflow.core.definition.app import App, find_saga
from sagaflow.core.definition.step import Step
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.payload import NO_META, Encoded
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import FINAL, Direction
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.intake import unused_keys
from sagaflow.core.values.places import Place
from sagaflow.core.values.readers import Checks
from sagaflow.core.values.unset import holds_default

_Read = tuple[Codec[Any], Encoded, Checks]


def find_misfits(app: App, run: RunState) -> set[str]:
    """Only values that the run may still read count. Each problem is a sentence that names the field."""
    problems = {_problem(*read) for step in run.origin.plan.steps for read in _reads(app, run, step)}
    if (saga := find_saga(app.sagas, run.origin)) and run.origin.has_plan and _goes_forward(run):
        input = Encoded(run.origin.input, run.origin.input_meta)
        problems.add(_problem(saga.input, input, Checks.TIMELESS, will_fix_defaults=True))
    return problems - {""}


def may_undo(run: RunState, step: PlannedStep) -> bool:
    return not (step.keep or run.point_of_no_return())


def _goes_forward(run: RunState) -> bool:
    return run.head.direction is Direction.DO and run.head.status not in FINAL


def _reads(app: App, run: RunState, step: PlannedStep) -> Iterator[_Read]:
    """Each value of the step, with the model that would read it: the saga's in a builder, the handler's in a worker."""
    if step.name not in run.inputs:
        return
    saga = find_saga(app.sagas, run.origin)
    source = stage.source if saga and (stage := saga.stages.get(step.name)) else None
    if step.kind is Kind.WAIT:
        if source and _goes_forward(run) and (signal := run.signal(step.name)):
            yield source.result, signal, Checks.TYPES
        return
    contract = _handled_step(app, step) or (source if isinstance(source, Step) else None)
    could_undo = bool(contract) and may_undo(run, step)
    for name in run.names(step) if run.size(step) else ():
        if not run.is_done(name):
            if contract and _goes_forward(run):
                yield contract.input, run.input_of(name), Checks.TIMELESS
            continue
        call = run.calls[name, Direction.DO]
        result = Encoded(call.result, call.result_meta)
        if source and _goes_forward(run):
            yield source.result, result, Checks.TYPES
        if contract and could_undo and not run.is_done(name, Direction.UNDO):
            yield contract.input, run.input_of(name), Checks.TYPES
            yield contract.result, result, Checks.TYPES


def _handled_step(app: App, step: PlannedStep) -> Step[Any, Any] | None:
    owner = app.participants.get(step.contract.partition(".")[0]) if step.kind in (Kind.STEP, Kind.ROLLBACK) else None
    return next((one for one in owner.steps if one.contract == step.contract), None) if owner else None


def _problem(codec: Codec[Any], stored: Encoded, checks: Checks, *, will_fix_defaults: bool = False) -> str:
    try:
        gaps = codec.gaps(*stored, checks)
        if not (missing := [(place, field) for place in gaps for field in place.missing_fields()]):
            return ""
        lost = _lost_keys(codec, stored, checks, gaps)
        again = {place.pointer: place.value for place in codec.gaps(*stored, checks)}
    except InvalidInput as error:
        return str(error)
    if lost:
        return (
            f'{codec.what} has the field "{min(lost)[:100]}", which {codec.adapter.name} would ignore, and lacks '
            f'"{missing[0][1].name}", which would take its default. If this is a rename, read the old name too. '
            "If it is not, add the one field in this deploy and remove the other in the next."
        )
    for place, field in () if will_fix_defaults else missing:
        if getattr(place.value, field.name, None) != getattr(again.get(place.pointer), field.name, None):
            return (
                f'{codec.what} lacks the field "{field.name}", whose default is different each time that it is '
                "read. Give it a constant default, such as None."
            )
    return ""


def _lost_keys(codec: Codec[Any], stored: Encoded, checks: Checks, gaps: list[Place]) -> set[str]:
    """The keys that someone gave a value, and that no field or validator would read."""
    meta, lost = stored.meta or NO_META, set[str]()
    for place in gaps:
        unset = set((meta.unset or {}).get(place.pointer, ()))
        lost.update(key for key in place.unknown_keys() if key not in unset or not holds_default(place.data[key]))
    return (lost & unused_keys(codec, stored, checks)).difference(meta.ignored or ()) if lost else lost
