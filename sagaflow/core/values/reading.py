"""The reading of a value that is under way, and the guards that make a model's validators respect it."""

import copy
import inspect
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from types import CodeType
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticOmit, PydanticUseDefault

from sagaflow.core.protocol.payload import Skip


@dataclass(slots=True)
class Reading:
    is_stored: bool
    skip: Skip | None = None
    excused: Collection[str] = ()
    """Fingerprints of the validators whose errors are ignored."""
    excuses_every_refusal: bool = False
    """Ignore a refusal by any validator. A validator that crashes is still an error, unless it is in `excused`."""
    refused: set[str] = field(default_factory=set)
    """Those in `excused` that did raise."""


current: ContextVar[Reading | None] = ContextVar("sagaflow_reading", default=None)


def is_stored() -> bool:
    """Call this in a pydantic validator, to tell a value that sagaflow is reading back from one that is new.

    It is False when a program builds a model, and for JSON that starts a run, signals it or resolves a step.
    """
    reading = current.get()
    return reading is not None and reading.is_stored


def is_pydantics(function: Any) -> bool:
    """Whether the function is one with which pydantic builds a type, and so gives the same answer at any time."""
    function = _unwrapped(function)
    is_about_files = getattr(function, "__qualname__", "").startswith("PathType.")
    return (getattr(function, "__module__", None) or "").partition(".")[0] == "pydantic" and not is_about_files


def fingerprint(function: Any) -> str:
    """A short name for a validator. It is the same in every process, and changes when the validator is edited."""
    function = _unwrapped(function)
    name = getattr(function, "__name__", type(function).__name__)
    return sha256(f"{name}{_describe(getattr(function, '__code__', None))}".encode()).hexdigest()[:8]


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(function.func if isinstance(function, partial) else function)


def _describe(code: object) -> str:
    if isinstance(code, CodeType):
        return f"{code.co_code.hex()}{code.co_names}{[_describe(constant) for constant in code.co_consts]}"
    # The order of a set differs from one process to the next.
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)


def guard(function: Callable[..., Any], mode: str, *, sees_raw_fields: bool) -> Callable[..., Any]:
    """Wrap a validator, whose mode is "before", "after", "wrap" or "plain", so that it obeys the current reading.

    A validator that `sees_raw_fields` is the last to be skipped, because that is where old data is upgraded.
    """
    name = fingerprint(function)
    skipped_by: set[Skip] = {"all_validators"} if sees_raw_fields else {"all_validators", "field_validators"}
    if is_pydantics(function):
        skipped_by.clear()

    def guarded(value: Any, *arguments: Any) -> Any:
        reading = current.get()
        assert reading
        is_skipped = reading.skip in skipped_by
        try:
            if not is_skipped:
                return function(value, *arguments)
            if mode in ("after", "plain"):
                return _call_without_changing(function, value, arguments)
        except (PydanticOmit, PydanticUseDefault):
            raise
        except Exception as error:
            if name in reading.excused:
                reading.refused.add(name)
            elif not (reading.excuses_every_refusal and isinstance(error, ValueError | AssertionError)):
                raise
        return arguments[0](value) if mode == "wrap" else value

    return guarded


def _call_without_changing(function: Callable[..., Any], value: Any, arguments: tuple[Any, ...]) -> Any:
    """The validator may still refuse the value, convert it to its type, or set a model's private attributes."""
    original = copy.deepcopy(value)
    result = function(value, *arguments)
    if type(result) is not type(original):
        return result
    if isinstance(result, BaseModel):
        object.__setattr__(original, "__pydantic_private__", result.__pydantic_private__)
    return original
