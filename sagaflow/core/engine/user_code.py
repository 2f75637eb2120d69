"""Calling a definition's own code: conditions, builders, models and `require`.

Each public function raises `NoCode` if this process lacks the code, and `Fault` if the code raises.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from pydantic_core import to_json

from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.saga_parts import Stage
from sagaflow.core.definition.step import Step
from sagaflow.core.engine import locks
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_ITEMS, MAX_MESSAGE, MAX_SECONDS, describe
from sagaflow.core.protocol.payload import Codec, Json
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.state import OUTPUT, StepCall
from sagaflow.core.protocol.status import Direction, Failure, Outcome, Reason

T = TypeVar("T")


class NoCode(Exception):
    """This process lacks the run's version, or one of its steps."""


class Fault(Exception):
    """The definition's code raised, or data did not fit its model."""

    def __init__(self, step: str, error: BaseException) -> None:
        self.failure = Failure(step, Reason.DEFINITION_ERROR.value, describe(error))


def _blaming(step: str, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        raise Fault(step, error) from None


def _needed(code: T | None) -> T:
    if code is None:
        raise NoCode
    return code


def choose_locks(transition: Transition, step: PlannedStep) -> None:
    if transition.head.wanted is None:
        transition.head.wanted = _blaming(step.name, locks.wanted, transition, _needed(transition.saga))


def reach(transition: Transition, step: PlannedStep) -> None:
    """Test the step's condition and freeze its input."""
    stage, data = _needed(transition.stage(step)), transition.data()
    when = stage.when
    skipped = when is not None and _blaming(step.name, lambda: not when(data))
    if not skipped and step.kind is not Kind.WAIT:
        transition.freeze_input(step.name, _blaming(step.name, _build, transition, step, stage, data))
    skipped = skipped or not transition.run.size(step)
    over = skipped or step.kind is Kind.ROLLBACK
    transition.head.cursors[step.name] = int(over)
    if over:
        call = StepCall(step.name, Direction.DO, transition.now, outcome=Outcome.SKIPPED if skipped else Outcome.DONE)
        transition.note("skipped" if skipped else "armed", transition.record_call(call))


def check_result(transition: Transition, name: str) -> None:
    if transition.run.is_done(name) and (source := _needed(transition.stage(transition.planned(name))).source):
        _blaming(name, source.result.decode, transition.call(name).result)


def take_signal(transition: Transition, step: PlannedStep, signal: Json) -> None:
    stage = _needed(transition.stage(step))
    assert stage.source
    value, require = _blaming(step.name, stage.source.result.decode, signal), stage.require
    if require is None or _blaming(step.name, lambda: bool(require(value))):
        return transition.end_local_call(step.name, Outcome.DONE, result=signal)
    transition.freeze_input(step.name, [])  # If the run stops here and is retried, it waits for another signal.
    transition.end_local_call(step.name, Outcome.FAILED, code="rejected", message=f'signal "{step.name}" said no')


def make_output(transition: Transition, last: PlannedStep) -> None:
    saga = _needed(transition.saga)
    if build := saga.make_output:
        transition.freeze_input(OUTPUT, _blaming(last.name, lambda: saga.result.encode(build(transition.data()))))


def _build(transition: Transition, step: PlannedStep, stage: Stage, data: Any) -> Json:
    if stage.build is None:
        return transition.run.origin.input  # The step takes the saga's own model, which this has been through.
    value = stage.build(data)
    if not isinstance(stage.source, Step | Saga):
        return _end_of_sleep(value, transition.now)
    return _items(stage.source.input, value) if step.fan_out else stage.source.input.encode(value)


def _items(codec: Codec[Any], values: Any) -> list[Json]:
    if isinstance(values, str | bytes) or hasattr(values, "model_dump"):
        raise InvalidInput(f"each needs a list of inputs, and its function gave one {type(values).__name__}.")
    items, size = [], 0
    for item in islice(values, MAX_ITEMS + 1):
        items.append(codec.encode(item))
        size += len(to_json(items[-1]))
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
