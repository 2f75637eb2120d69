"""Calling a definition's own code: conditions, builders, models and `require`.

Each public function raises `NoCode` if this process lacks the code, and `Fault` if the code raises.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from pydantic_core import to_json

from sagaflow.core.definition.saga import Saga, Stage
from sagaflow.core.definition.step import Step
from sagaflow.core.engine import locks
from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_ITEMS, MAX_MESSAGE, MAX_SECONDS, describe
from sagaflow.core.protocol.payload import Codec, Json
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.state import OUTPUT, Call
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


def choose_locks(turn: Turn, step: PlannedStep) -> None:
    if turn.head.wanted is None:
        turn.head.wanted = _blaming(step.name, locks.wanted, turn, _needed(turn.saga))


def reach(turn: Turn, step: PlannedStep) -> None:
    """Test the step's condition and freeze its input."""
    stage, data = _needed(turn.stage(step)), turn.data()
    when = stage.when
    skipped = when is not None and _blaming(step.name, lambda: not when(data))
    if not skipped and step.kind is not Kind.WAIT:
        turn.freeze(step.name, _blaming(step.name, _build, turn, step, stage, data))
    skipped = skipped or not turn.run.size(step)
    over = skipped or step.kind is Kind.ROLLBACK
    turn.head.cursors[step.name] = int(over)
    if over:
        call = Call(step.name, Direction.DO, turn.now, outcome=Outcome.SKIPPED if skipped else Outcome.DONE)
        turn.note("skipped" if skipped else "armed", turn.put(call))


def check_result(turn: Turn, name: str) -> None:
    if turn.run.is_done(name) and (source := _needed(turn.stage(turn.planned(name))).source):
        _blaming(name, source.result.decode, turn.call(name).result)


def take_signal(turn: Turn, step: PlannedStep, signal: Json) -> None:
    stage = _needed(turn.stage(step))
    assert stage.source
    value, require = _blaming(step.name, stage.source.result.decode, signal), stage.require
    if require is None or _blaming(step.name, lambda: bool(require(value))):
        return turn.conclude(step.name, Outcome.DONE, result=signal)
    turn.freeze(step.name, [])  # If the run stops here and is retried, it waits for another signal.
    turn.conclude(step.name, Outcome.FAILED, code="rejected", message=f'signal "{step.name}" said no')


def make_output(turn: Turn, last: PlannedStep) -> None:
    saga = _needed(turn.saga)
    if build := saga.make_output:
        turn.freeze(OUTPUT, _blaming(last.name, lambda: saga.result.encode(build(turn.data()))))


def _build(turn: Turn, step: PlannedStep, stage: Stage, data: Any) -> Json:
    if stage.build is None:
        return turn.run.origin.input  # The step takes the saga's own model, which this has been through.
    value = stage.build(data)
    if not isinstance(stage.source, Step | Saga):
        return _end_of_sleep(value, turn.now)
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
