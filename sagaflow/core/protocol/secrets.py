"""Fields typed as pydantic secrets. They travel and are stored as they are, and are masked wherever they are shown.

What shows a run has no models, so it goes by name: a plan lists the names of the secret fields in all its models.
"""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

MASK = "**********"
WHOLE = ""
"""Stands among the names for a value that is secret without being in a field."""
_SECRETS = (Secret, SecretStr, SecretBytes)


def secret_names(model: Any, names: tuple[str, ...] = (WHOLE,), seen: set[Any] | None = None) -> frozenset[str]:
    """`names` are those of the field that `model` is, or is part of, the type of."""
    kind = get_origin(model) or model
    if isinstance(kind, type) and issubclass(kind, _SECRETS):
        return frozenset(names)
    parts = [(names, part) for part in get_args(model)]
    if (id(kind), names) not in (seen := set() if seen is None else seen):  # Models may refer to themselves.
        seen.add((id(kind), names))
        parts += _fields(kind, names)
    return frozenset().union(*[secret_names(part, under, seen) for under, part in parts])


def _fields(kind: Any, names: tuple[str, ...]) -> list[tuple[tuple[str, ...], Any]]:
    if type(kind).__name__ == "TypeAliasType":
        return [(names, kind.__value__)]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return [
            (names if issubclass(kind, RootModel) else (name, field.serialization_alias or name), field.annotation)
            for name, field in kind.model_fields.items()
        ]
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple)):
        with suppress(NameError):  # Then its secrets are not found, and a value that has one is refused.
            return [
                (names if issubclass(kind, tuple) else (name,), hint) for name, hint in get_type_hints(kind).items()
            ]
    return []


def reveal(data: Any, dumped: Any) -> Any:
    """Put the secrets of a Python-mode dump in the places where the JSON-mode dump has masked them."""
    if isinstance(dumped, _SECRETS):
        return to_jsonable_python(dumped.get_secret_value())
    if isinstance(data, dict) and isinstance(dumped, dict) and len(data) == len(dumped):
        return {key: reveal(value, twin) for (key, value), twin in zip(data.items(), dumped.values(), strict=True)}
    if isinstance(data, list) and isinstance(dumped, Collection) and len(data) == len(dumped):
        return [reveal(value, twin) for value, twin in zip(data, dumped, strict=True)]
    return data


def mask(data: Any, names: Collection[str] | None) -> Any:
    if not names or data is None:
        return data
    if WHOLE in names:
        return MASK
    if isinstance(data, dict):
        return {key: MASK if key in names and value is not None else mask(value, names) for key, value in data.items()}
    return [mask(value, names) for value in data] if isinstance(data, list) else data


def scrub(text: str, data: Any, names: Collection[str]) -> str:
    """Mask the secrets of that data where a handler has put them into text, such as an exception's."""
    for secret in sorted(_values(data, names, WHOLE in names), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _values(data: Any, names: Collection[str], is_secret: bool) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _values(value, names, is_secret or key in names)
    elif isinstance(data, list):
        for value in data:
            yield from _values(value, names, is_secret)
    elif is_secret and data is not None and len(str(data)) > 2:
        yield str(data)
