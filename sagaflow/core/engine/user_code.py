"""Calling a definition's own code: conditions, builders, models and `require`.

A function that moves a run raises `NoCode` if this process lacks the code, and `Fault` if the code raises.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from pydantic_core import to_json

from sagaflow.core.definition.run_view import RunData
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.saga_parts import SagaParts, Stage
from sagaflow.core.definition.step import Signal, Step
from sagaflow.core.engine import locks
from sagaflow.core.engine.transition import CodeError, Transition
from sagaflow.core.protocol.errors import InvalidInput, Refused
from sagaflow.core.protocol.limits import MAX_ITEMS, MAX_MESSAGE, MAX_SECONDS, clip, describe
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.secrets import hider, secrets_in
from sagaflow.core.protocol.state import OUTPUT, REJECTED, StepCall
from sagaflow.core.protocol.status import Direction, Failure, Outcome, Reason
from sagaflow.core.values import intake
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.provenance import Provenance
from sagaflow.core.values.readers import Checks

T = TypeVar("T")


class NoCode(Exception):
    """This process lacks the run's version, or one of its steps."""


class Fault(Exception):
    """The definition's code raised, or data did not fit its model."""

    def __init__(self, step: str, error: BaseException) -> None:
        self.step = step
        self.error = error


def _blaming(step: str, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except BaseException as error:  # The code is not async, so even a CancelledError is its own.
        raise Fault(step, error) from None


def stop_for(transition: Transition, fault: Fault) -> None:
    """Stop the run, and keep the exception for the caller to report."""
    run = transition.run
    data = [run.origin.input, *run.inputs.values(), *(call.result for call in run.calls.values())]
    hide = hider(data, secrets_in(run.origin.plan, [run.origin.input_meta]))
    message = clip(hide(describe(fault.error))) if hide else describe(fault.error)
    transition.stop(Reason.DEFINITION_ERROR, Failure(fault.step, Reason.DEFINITION_ERROR.value, message))
    transition.errors.append(CodeError(run.origin.saga, run.origin.id, fault.step, fault.error, hide))


def _needed(code: T | None) -> T:
    if code is None:
        raise NoCode
    return code


def source_for_checking(transition: Transition, name: str, what: str) -> "Step[Any, Any] | SagaParts | Signal[Any]":
    """What has the models for a value that a person gives. Raises `Refused` if this process lacks it."""
    if source := transition.source(name):
        return source
    raise Refused(
        f'The orchestrator that was asked lacks step "{name}" of version '
        f"{transition.run.origin.version}, so it cannot check the {what}. Deploy that version and ask again."
    )


def choose_locks(transition: Transition, step: PlannedStep) -> None:
    if transition.head.wanted is None:
        transition.head.wanted = _blaming(step.name, locks.wanted, transition, _needed(transition.saga))


def reach(transition: Transition, step: PlannedStep) -> None:
    """Test the step's condition and freeze its input."""
    stage, provenance = _needed(transition.stage(step)), Provenance()
    _fix_new_defaults(transition)
    data, when = transition.data(provenance), stage.when
    skipped = when is not None and _blaming(step.name, lambda: not when(data))
    if not skipped and step.kind is not Kind.WAIT:
        _blaming(step.name, _freeze_input, transition, step, stage, data, provenance)
    skipped = skipped or not transition.run.size(step)
    over = skipped or step.kind is Kind.ROLLBACK
    transition.head.cursors[step.name] = int(over)
    if over:
        call = StepCall(step.name, Direction.DO, transition.now, outcome=Outcome.SKIPPED if skipped else Outcome.DONE)
        transition.note("skipped" if skipped else "armed", transition.record_call(call))


def _fix_new_defaults(transition: Transition) -> None:
    """If a deploy has given the input another field, store its default, so that later steps see the same one."""
    codec, origin = _needed(transition.saga).input, transition.run.origin
    was_checked, transition.run.input_fits = transition.run.input_fits is codec, codec
    if codec.adapter.survey.has_defaults and transition.run.revision and not was_checked:
        stored = Encoded(origin.input, origin.input_meta)
        with suppress(InvalidInput):  # This is a fault only for code that reads the input.
            if (completed := intake.with_defaults(codec, stored)) is not stored:
                transition.replace_input(completed)


def check_result(transition: Transition, name: str) -> None:
    if transition.run.is_done(name) and (source := _needed(transition.stage(transition.planned(name))).source):
        call = transition.call(name)
        sent = Encoded(call.result, call.result_meta)
        # A signal has been checked already, and so has the result that a person gave.
        checks = Checks.TYPES if call.resolved_by or transition.planned(name).kind is Kind.WAIT else Checks.TIMELESS
        if (completed := _blaming(name, intake.with_defaults, source.result, sent, checks)) is not sent:
            call = transition.record_call(copy(call))
            call.result, call.result_meta = completed


def take_signal(transition: Transition, step: PlannedStep, signal: Encoded) -> None:
    stage = _needed(transition.stage(step))
    assert stage.source
    codec, require = stage.source.result, stage.require
    signal = _blaming(step.name, checked_signal, codec, signal)
    if require is None or _blaming(step.name, lambda: bool(require(codec.decode(*signal)))):
        return transition.end_local_call(step.name, Outcome.DONE, result=signal)
    transition.freeze_input(REJECTED + step.name, *signal)
    transition.freeze_input(step.name, [])  # If the run stops here and is retried, it waits for another signal.
    transition.end_local_call(step.name, Outcome.FAILED, code="rejected", message=f'signal "{step.name}" said no')


def checked_signal(codec: Codec[Any], stored: Encoded) -> Encoded:
    """An orchestrator without the saga's version stores a signal unchecked, with the mark of who made it."""
    return intake.accept(codec, stored) if stored.meta and stored.meta.made_by else intake.with_defaults(codec, stored)


def make_output(transition: Transition, last: PlannedStep) -> None:
    saga, provenance = _needed(transition.saga), Provenance()
    if build := saga.make_output:
        output = _blaming(last.name, lambda: saga.result.encode(build(transition.data(provenance)), provenance))
        transition.freeze_input(OUTPUT, *output)


def _freeze_input(
    transition: Transition, step: PlannedStep, stage: Stage, data: RunData[Any], provenance: Provenance
) -> None:
    if stage.build is None:
        origin = transition.run.origin  # The step takes the saga's own model, which this has been through.
        return transition.freeze_input(step.name, origin.input, origin.input_meta)
    value = stage.build(data)
    if not isinstance(stage.source, Step | Saga):
        transition.freeze_input(step.name, _end_of_sleep(value, transition.now))
    elif step.fan_out:
        transition.freeze_items(step.name, _items(stage.source.input, value, provenance))
    else:
        transition.freeze_input(step.name, *stage.source.input.encode(value, provenance))


def _items(codec: Codec[Any], values: Any, provenance: Provenance) -> list[Encoded]:
    if isinstance(values, str | bytes) or hasattr(values, "model_dump"):
        raise InvalidInput(f"each needs a list of inputs, and its function gave one {type(values).__name__}.")
    items, size = [], 0
    for item in islice(values, MAX_ITEMS + 1):
        items.append(codec.encode(item, provenance))
        size += len(to_json(items[-1].data))
        if len(items) > MAX_ITEMS or size > MAX_MESSAGE:
            raise InvalidInput(
                f"each takes at most {MAX_ITEMS:,} items and {MAX_MESSAGE:,} bytes. Give chunks to a child saga."
            )
    return items


def _end_of_sleep(value: object, now: float) -> float:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.timestamp() - now
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, int | float) or not value <= MAX_SECONDS:
        raise InvalidInput(f"Cannot sleep until {value!r}. Give a datetime with a time zone, or a duration.")
    return now + max(value, 0)
