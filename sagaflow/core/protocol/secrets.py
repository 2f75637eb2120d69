"""Handles fields with a pydantic secret type. They are sent and stored in clear text, and masked when displayed.

The CLI and the dashboard do not have the user's models, so they mask fields by name. For that purpose, a plan lists
the names of the secret fields in all its models.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, get_args, get_origin, get_type_hints

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sagaflow.core.protocol.payload import Meta
from sagaflow.core.protocol.plan import Plan

MASK = "**********"
WHOLE = ""
"""A special entry in a list of secret field names. It means that the whole value is secret."""
SECRETS = (Secret, SecretStr, SecretBytes)
Hide: TypeAlias = Callable[[str], str]
"""Masks the secrets in a text."""


def secret_names(model: Any, names: tuple[str, ...] = (WHOLE,), seen: set[Any] | None = None) -> frozenset[str]:
    """Return the names of all the secret fields in `model`, at any depth.

    In a recursive call, `names` holds the name and alias of the field whose type contains `model`.
    """
    kind = get_origin(model) or model
    if isinstance(kind, type) and issubclass(kind, SECRETS):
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
            (names if issubclass(kind, RootModel) else (name, *_aliases(field)), field.annotation)
            for name, field in kind.model_fields.items()
        ]
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple)):
        # If the type hints cannot be resolved, the type's secrets are not found. `Codec.encode` then rejects any
        # value that contains one.
        with suppress(NameError):
            return [
                (names if issubclass(kind, tuple) else (name,), hint) for name, hint in get_type_hints(kind).items()
            ]
    return []


def _aliases(field: FieldInfo) -> list[str]:
    read = field.validation_alias
    choices = read.choices if isinstance(read, AliasChoices) else [read]
    keys = [field.serialization_alias, *(one.path[0] if isinstance(one, AliasPath) else one for one in choices)]
    return [key for key in keys if isinstance(key, str)]


def reveal(data: Any, dumped: Any) -> Any:
    """Replace the masked secrets in `data`, a JSON-mode dump, with their values from `dumped`, a Python-mode dump."""
    if isinstance(dumped, SECRETS):
        return to_jsonable_python(dumped.get_secret_value())
    if isinstance(data, dict) and isinstance(dumped, dict) and len(data) == len(dumped):
        return {key: reveal(value, twin) for (key, value), twin in zip(data.items(), dumped.values(), strict=True)}
    if isinstance(data, list) and isinstance(dumped, Collection) and len(data) == len(dumped):
        return [reveal(value, twin) for value, twin in zip(data, dumped, strict=True)]
    return data


def secrets_in(plan: Plan, metas: Iterable[Meta | None]) -> set[str]:
    """The names to mask in a run's payloads. Their senders may know of secret fields that the plan does not."""
    return set(plan.secrets or ()).union(*(meta.secrets for meta in metas if meta and meta.secrets))


def mask(data: Any, names: Collection[str] | None) -> Any:
    if not names or data is None:
        return data
    if WHOLE in names:
        return MASK
    if isinstance(data, dict):
        return {key: MASK if key in names and value is not None else mask(value, names) for key, value in data.items()}
    return [mask(value, names) for value in data] if isinstance(data, list) else data


def has_mask(data: Any, names: Collection[str]) -> bool:
    """Whether a secret in `data` is only its mask, because someone has copied it from a display."""
    return MASK in _values(data, names, WHOLE in names)


def scrub(text: str, data: Any, names: Collection[str]) -> str:
    """Mask every secret value from `data` that appears in `text`, such as in the message of a handler's exception."""
    for secret in sorted(_values(data, names, WHOLE in names), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def hider(data: Any, names: Collection[str]) -> Hide | None:
    """What masks the secrets of `data` in a text. None if there are no secret fields."""
    return partial(scrub, data=data, names=names) if names else None


def _values(data: Any, names: Collection[str], is_secret: bool) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _values([key, value] if is_secret else value, names, is_secret or key in names)
    elif isinstance(data, list):
        for value in data:
            yield from _values(value, names, is_secret)
    elif is_secret and data is not None and len(str(data)) > 2:
        yield str(data)
