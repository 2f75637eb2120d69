"""Short names for validators, which are the same in every process."""

import inspect
from contextlib import suppress
from decimal import Decimal
from functools import partial
from hashlib import sha256
from types import CodeType
from typing import Any

_NAME_LENGTH = 4


def fingerprint(function: Any, field: str) -> str:
    """Its first part stands for the validator's name. The rest changes when it is edited or moved to another field."""
    bound = [*function.args, *function.keywords.values()] if isinstance(function, partial) else []
    function = _unwrapped(function)
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            bound.append(cell.cell_contents)
    constants = [value for value in bound if isinstance(value, int | float | str | Decimal)]
    code = f"{field}{constants}{_as_text(getattr(function, '__code__', None))}"
    return _hash(getattr(function, "__name__", type(function).__name__))[:_NAME_LENGTH] + _hash(code)[:6]


def name_part(fingerprint: str) -> str:
    return fingerprint[:_NAME_LENGTH]


def is_from_pydantic(function: Any) -> bool:
    """Whether the function is one with which pydantic builds a type, and so gives the same answer at any time."""
    function = _unwrapped(function)
    is_about_files = getattr(function, "__qualname__", "").startswith("PathType.")
    return (getattr(function, "__module__", None) or "").partition(".")[0] == "pydantic" and not is_about_files


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(function.func if isinstance(function, partial) else function)


def _hash(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()


def _as_text(code: object) -> str:
    if isinstance(code, CodeType):
        return f"{code.co_code.hex()}{code.co_names}{[_as_text(constant) for constant in code.co_consts]}"
    # The order of a set differs from one process to the next.
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
