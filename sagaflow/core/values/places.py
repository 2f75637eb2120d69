"""Walking through a value and its JSON together, to find which object in the JSON belongs to which model."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_json

from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.secrets import SECRETS
from sagaflow.core.values.schema import Field, Survey


def pointer_to(parent: str, key: str | int) -> str:
    """The JSON Pointer (RFC 6901) of a key or an index. That of the whole payload is the empty string."""
    pointer = f"{parent}/{key.replace('~', '~0').replace('/', '~1') if isinstance(key, str) else key}"
    # Without this, one long key above many objects would take memory without bound.
    return pointer if len(pointer) <= 256 else "#" + sha256(pointer.encode(errors="replace")).hexdigest()[:16]


class Place(NamedTuple):
    """A model, dataclass or dict, and the JSON object that stands for it."""

    pointer: str
    value: Any
    data: dict[str, Json]
    fields: list[Field] | None
    """None for a dict."""

    def key_of(self, field: Field) -> str | None:
        return next((key for key in field.keys if key in self.data), None)

    def unknown_keys(self) -> list[str]:
        """The keys that the value has no room for."""
        if self.fields is None:
            is_typed_dict = len(self.value) < len(self.data) and all(key in self.data for key in self.value)
            return [key for key in self.data if key not in self.value] if is_typed_dict else []
        known = {key for field in self.fields for key in field.keys}
        extra = getattr(self.value, "__pydantic_extra__", None) or ()
        return [key for key in self.data if key not in known and key not in extra]

    def missing_fields(self) -> list[Field]:
        """The fields that took a default, because the JSON has nothing for them. Call it before `restore_unset`."""
        supplied = getattr(self.value, "__pydantic_fields_set__", ())
        return [
            field
            for field in self.fields or ()
            if self.key_of(field) is None and field.name not in supplied and not field.is_excluded
        ]


def places(survey: Survey, value: Any, data: Json, pointer: str = "") -> Iterator[Place]:
    """Outer places come before those inside them."""
    if isinstance(data, dict):
        while isinstance(value, (RootModel, *SECRETS)):
            value = value.root if isinstance(value, RootModel) else value.get_secret_value()
        if (fields := survey.fields.get(type(value))) is not None:
            yield (place := Place(pointer, value, data, fields))
            for field in fields:
                if field.may_hold_records and (key := place.key_of(field)) is not None:
                    yield from places(survey, getattr(value, field.name, None), data[key], pointer_to(pointer, key))
        elif isinstance(value, Mapping):
            yield Place(pointer, value, data, None)
            # Keys that are not text, such as numbers, are written as text, in the same order.
            has_same_keys = len(value) != len(data) or all(key in data for key in value)
            for key, item in value.items() if has_same_keys else zip(data, value.values(), strict=True):
                if isinstance(data.get(key), dict | list):
                    yield from places(survey, item, data[key], pointer_to(pointer, key))
    elif isinstance(data, list):
        for index, item in _items(value.root if isinstance(value, RootModel) else value, data):
            if isinstance(data[index], dict | list):
                yield from places(survey, item, data[index], pointer_to(pointer, index))


def _items(value: Any, data: list[Json]) -> Iterator[tuple[int, Any]]:
    if isinstance(value, list | tuple | deque) and len(value) == len(data):
        yield from enumerate(value)
    elif isinstance(value, set | frozenset) and data and isinstance(data[0], dict):
        indexes = {to_json(item): index for index, item in enumerate(data)}  # A set has no order.
        for item in value:
            with suppress(KeyError, PydanticSerializationError):
                yield indexes[to_json(item, by_alias=True, round_trip=True)], item


def find_unset(survey: Survey, value: Any, data: Json) -> dict[str, list[str]]:
    found = {}
    for place in places(survey, value, data):
        if place.fields and isinstance(place.value, BaseModel):
            were_set = place.value.__pydantic_fields_set__
            if keys := [f.keys[0] for f in place.fields if f.name not in were_set and f.keys[0] in place.data]:
                found[place.pointer] = keys
    return found


def without_unset(data: Json, unset: Mapping[str, list[str]], pointer: str = "") -> Json:
    if isinstance(data, dict):
        keys = data.keys() - unset.get(pointer, ())
        return {key: without_unset(item, unset, pointer_to(pointer, key)) for key, item in data.items() if key in keys}
    if isinstance(data, list):
        return [without_unset(item, unset, pointer_to(pointer, index)) for index, item in enumerate(data)]
    return data


def restore_unset(survey: Survey, value: Any, data: Json, unset: Mapping[str, list[str]]) -> None:
    """Stored JSON has every field, so that a default is fixed once. Pydantic has therefore marked them all as set."""
    left = len(unset)
    for place in places(survey, value, data):
        if (keys := unset.get(place.pointer)) is None:
            continue
        if place.fields and isinstance(place.value, BaseModel):
            _unset(place, set(keys))
        if not (left := left - 1):
            return


def _unset(place: Place, keys: set[str]) -> None:
    model = place.value
    for field in place.fields or ():
        key = place.key_of(field)
        # A validator may have moved the value here from a key that was unset, and that the model no longer has.
        was_moved = key is None and any(getattr(model, field.name) == place.data[k] for k in _lost(place, keys))
        if key in keys or was_moved:
            model.__pydantic_fields_set__.discard(field.name)


def _lost(place: Place, keys: set[str]) -> set[str]:
    return keys.intersection(place.unknown_keys())
