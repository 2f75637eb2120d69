"""Values whose type the model does not restore: bytes that are not text, or a date or a tuple in an untyped field.

They are written as the JSON that pydantic gives them, and `Meta.types` says what each one was.
"""

import math
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sagaflow.core.protocol.limits import MAX_NESTING
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.secrets import SECRETS
from sagaflow.core.values.misfits import Misfit, Unwritable
from sagaflow.core.values.places import pointer_to

_READERS: dict[type, Callable[[Json], Any]] = {
    bytes: lambda data: data.encode() if isinstance(data, str) else b64decode(data["base64"]),
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    timedelta: TypeAdapter(timedelta).validate_python,
    Decimal: Decimal,
    UUID: UUID,
    type(Path()): Path,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
}
_INT_KEYS = "int_keys"
_BY_NAME = {kind.__name__.lower(): read for kind, read in _READERS.items()}
_BY_NAME[_INT_KEYS] = lambda data: {int(key): item for key, item in data.items()}


def write(dumped: Any) -> tuple[Json, dict[str, str]]:
    """Turn a Python-mode dump into JSON. Return it with the types that it loses."""
    types: dict[str, str] = {}
    return _write(dumped, types, "", 0), types


def _write(value: Any, types: dict[str, str], pointer: str, depth: int) -> Json:
    if isinstance(value, SECRETS):
        value = value.get_secret_value()
    if type(value) in _READERS:
        types[pointer] = type(value).__name__.lower()
    if not isinstance(value, dict | list | tuple | set | frozenset | deque):
        return _write_scalar(value, pointer)
    if depth >= MAX_NESTING:
        raise Misfit([], f"it is nested more than {MAX_NESTING} deep")
    if not isinstance(value, dict):
        return [_write(item, types, pointer_to(pointer, index), depth + 1) for index, item in enumerate(value)]
    if value and all(type(key) is int for key in value):
        types[pointer] = _INT_KEYS
    items = [(_write_key(key, pointer), item) for key, item in value.items()]
    return {key: _write(item, types, pointer_to(pointer, key), depth + 1) for key, item in items}


def _write_key(key: Any, pointer: str) -> str:
    return str(_write_scalar(key, pointer) if type(key) is str else next(iter(_write_scalar({key: 0}, pointer))))


def _write_scalar(value: Any, pointer: str) -> Json:
    if isinstance(value, float) and not math.isfinite(value):
        raise Misfit.at(pointer, f"JSON has no {value}. Use None, or a finite number")
    if isinstance(value, datetime | time):
        return value.isoformat()  # Pydantic would drop the seconds of an offset.
    try:
        if isinstance(value, str):
            value.encode()
        return to_jsonable_python(value)
    except UnicodeError:
        if isinstance(value, bytes):
            return {"base64": b64encode(value).decode()}
        raise Misfit.at(pointer, "it is not valid Unicode text. Decode it properly, or send it as bytes") from None
    except PydanticSerializationError:
        raise Unwritable.at(pointer, f"pydantic cannot write a {type(value).__name__} as JSON") from None


def read(data: Json, types: Mapping[str, str], pointer: str = "") -> Any:
    """Return a copy of the JSON, with each value that `types` names put back in its Python type."""
    if isinstance(data, dict):
        data = {key: read(item, types, pointer_to(pointer, key)) for key, item in data.items()}
    elif isinstance(data, list):
        data = [read(item, types, pointer_to(pointer, index)) for index, item in enumerate(data)]
    return _BY_NAME[name](data) if (name := types.get(pointer)) else data
