"""The base of sagaflow's own state, records and envelopes. Users' values are pydantic's: see `core.values`."""

from typing import TypeVar

import msgspec

T = TypeVar("T")


class Struct(msgspec.Struct, omit_defaults=True):
    """A field that holds its default is left out of the JSON, so a default is part of the format and cannot change."""


class FrozenStruct(msgspec.Struct, omit_defaults=True, frozen=True):
    """The same, for values that cannot be changed."""


def always_written(default: T) -> T:
    """A default that is written all the same, because programs in other languages expect the field."""
    return msgspec.field(default_factory=lambda: default)


def _plain(value: object) -> object:
    """msgspec refuses subclasses of text and numbers, such as NumPy's, which users may give as names and durations."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


to_json = msgspec.json.Encoder(enc_hook=_plain).encode

UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What decoding bad JSON can raise."""
