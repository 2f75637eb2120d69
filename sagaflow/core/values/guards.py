"""Wrapping a model's validators, so that they do not change a stored value twice or refuse what they once accepted."""

import dataclasses
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticOmit, PydanticUseDefault


@dataclass(slots=True)
class Reading:
    """How the value that is being read is to be treated. Validators are named by their fingerprints."""

    is_stored: bool
    skipped: Collection[str] = ()
    """Validators that have changed the value already."""
    excused: Collection[str] = ()
    """Validators whose errors a lenient reader ignores."""
    excuses_every_refusal: bool = False
    """It ignores any other validator's refusal too. One that crashes is still an error."""
    objectors: set[str] = field(default_factory=set)
    """Those in `excused` that did raise."""


current: ContextVar[Reading | None] = ContextVar("sagaflow_reading", default=None)


def is_stored() -> bool:
    """Call this in a pydantic validator, to tell a value that sagaflow is reading back from one that is new.

    It is False when a program builds a model, and for JSON that starts a run, signals it or resolves a step.
    """
    reading = current.get()
    return reading is not None and reading.is_stored


def guard(function: Callable[..., Any], fingerprint: str, mode: str, *, is_lenient: bool) -> Callable[..., Any]:
    """`mode` is the validator's: "before", "after", "wrap" or "plain"."""

    def guarded(value: Any, *arguments: Any) -> Any:
        reading, handler = current.get(), None
        assert reading
        if mode == "wrap":
            arguments = (handler := _Handler(arguments[0]), *arguments[1:])
        try:
            if fingerprint not in reading.skipped:
                return function(value, *arguments)
            if mode == "after":
                return _call_without_changing(function, value, arguments)
            if mode == "plain":
                with suppress(TypeError, AttributeError):  # It may not expect a value that has its type already.
                    return _call_without_changing(function, value, arguments)
        except (PydanticOmit, PydanticUseDefault):
            raise
        except Exception as error:
            # Nothing else would give a plain validator's field its type.
            if not is_lenient or mode == "plain" or not _excuses(reading, fingerprint, error):
                raise
        return handler.outcome(value) if handler else value

    return guarded


def _excuses(reading: Reading, fingerprint: str, error: Exception) -> bool:
    if fingerprint in reading.excused:
        reading.objectors.add(fingerprint)
        return True
    return reading.excuses_every_refusal and isinstance(error, ValueError | AssertionError)


class _Handler:
    """A wrap validator's handler. Calling it twice at each level of a recursive model would take exponential time."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = handler
        self._results: list[Any] = []
        self._error: ValidationError | None = None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            self._results = [self._handler(*arguments, **options)]
        except ValidationError as error:
            self._error = error
            raise
        return self._results[0]

    def outcome(self, value: Any) -> Any:
        if self._error and not self._results:
            raise self._error
        return self._results[0] if self._results else self._handler(value)


def _call_without_changing(function: Callable[..., Any], value: Any, arguments: tuple[Any, ...]) -> Any:
    """The validator may still refuse the value, convert it to its type, or set attributes that are not fields."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        names = (
            type(value).model_fields if isinstance(value, BaseModel) else [f.name for f in dataclasses.fields(value)]
        )
        fields = {name: _copy_containers(getattr(value, name)) for name in names if hasattr(value, name)}
        result = function(value, *arguments)
        for name, part in fields.items() if type(result) is type(value) else ():
            object.__setattr__(result, name, part)
        return result
    result = function(_copy_containers(value), *arguments)
    return value if type(result) is type(value) else result


def _copy_containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return type(value)(map(_copy_containers, value)) if type(value) in (list, set) else value
