"""What a saga is made of. `saga` has the methods that build one, and `checks` refuses one that is wrong."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sagaflow.core.definition.run_view import RunData
from sagaflow.core.definition.step import Signal, Step
from sagaflow.core.protocol.plan import Plan
from sagaflow.core.values.codec import Codec


@dataclass(frozen=True)
class Stage:
    """The code behind one planned step."""

    source: "Step[Any, Any] | SagaParts | Signal[Any] | None"
    build: Callable[[RunData[Any]], Any] | None = None
    """Makes the step's input. None if the step takes the saga's input."""
    when: Callable[[RunData[Any]], object] | None = None
    require: Callable[[Any], object] | None = None


@dataclass(frozen=True)
class LockRule:
    keys: Callable[[Any], str | Iterable[str] | None]
    limit: int | None
    timeout: float | None


@dataclass(frozen=True)
class Trigger:
    codec: Codec[Any]
    build: Callable[[Any], Any]
    when: Callable[[Any], object] | None
    id: Callable[[Any], str] | None


class SagaParts:
    """The data of a `Saga`."""

    name: str
    version: int
    input: Codec[Any]
    result: Codec[Any]
    plan: Plan
    stages: dict[str, Stage]
    """By the name of the step."""
    locks: tuple[LockRule, ...]
    triggers: dict[str, Trigger]
    """By the name of the event."""
    make_output: Callable[[RunData[Any]], Any] | None
    pivot_name: str | None
