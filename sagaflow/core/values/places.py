"""Walking through a value and its JSON together, to find which object in the JSON belongs to which model."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic import RootModel
from pydantic_core import PydanticSerializationError, to_json

from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.secrets import SECRETS
from sagaflow.core.values.schema import Field, Layout, Survey

_CONTAINERS = (dict, list)


def pointer_to(parent: str, key: str | int) -> str:
    """The JSON Pointer (RFC 6901) of a key or an index. That of the whole payload is the empty string."""
    pointer = f"{parent}/{key.replace('~', '~0').replace('/', '~1') if isinstance(key, str) else key}"
    # Without this, one long key above many objects would take memory without bound.
    return pointer if len(pointer) <= 256 else "#" + sha256(pointer.encode(errors="replace")).hexdigest()[:16]


@dataclass(slots=True)
class Place:
    """A model, dataclass or dict, and the JSON object that stands for it."""

    pointer: str
    value: Any
    data: dict[str, Json]
    layout: Layout | None
    """None for a dict."""

    def key_of(self, field: Field) -> str | None:
        for key in field.keys:
            if key in self.data:
                return key
        return None

    def unknown_keys(self) -> list[str]:
        """The keys that the value has no room for."""
        if self.layout is None:
            is_typed_dict = len(self.value) < len(self.data) and all(key in self.data for key in self.value)
            return [key for key in self.data if key not in self.value] if is_typed_dict else []
        extra = getattr(self.value, "__pydantic_extra__", None) or ()
        return [key for key in self.data if key not in self.layout.keys and key not in extra]

    def missing_fields(self) -> list[Field]:
        """The fields that took a default, because the JSON has nothing for them. Call it before `restore_unset`."""
        supplied = getattr(self.value, "__pydantic_fields_set__", ())
        return [
            field
            for field in (self.layout.fields if self.layout else ())
            if self.key_of(field) is None and field.name not in supplied and not field.is_excluded
        ]


def places(survey: Survey, value: Any, data: Json) -> list[Place]:
    """Outer places come before those inside them."""
    found: list[Place] = []
    layouts = survey.layouts

    def visit(value: Any, data: Json, pointer: str) -> None:
        if (layout := layouts.get(type(value))) and type(data) is dict:
            found.append(place := Place(pointer, value, data, layout))
            for field in layout.nested:
                if (key := place.key_of(field)) is not None and type(data[key]) in _CONTAINERS:
                    visit(getattr(value, field.name, None), data[key], pointer_to(pointer, key))
        elif type(value) not in _CONTAINERS and isinstance(value, (RootModel, *SECRETS)):
            visit(value.root if isinstance(value, RootModel) else value.get_secret_value(), data, pointer)
        elif type(data) is list:
            for index, item in _items(value, data):
                if type(data[index]) in _CONTAINERS:
                    visit(item, data[index], pointer_to(pointer, index))
        elif type(data) is dict and isinstance(value, Mapping):
            found.append(Place(pointer, value, data, None))
            # Keys that are not text, such as numbers, are written as text, in the same order.
            has_same_keys = len(value) != len(data) or all(key in data for key in value)
            for key, item in value.items() if has_same_keys else zip(data, value.values(), strict=True):
                if type(data.get(key)) in _CONTAINERS:
                    visit(item, data[key], pointer_to(pointer, key))

    visit(value, data, "")
    return found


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
        if place.layout and place.layout.is_model:
            were_set = place.value.__pydantic_fields_set__
            if keys := [key for key, name in place.layout.names.items() if name not in were_set and key in place.data]:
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
    for place in places(survey, value, data):
        if place.layout and place.layout.is_model and (keys := unset.get(place.pointer)):
            names = list(map(place.layout.names.get, keys))
            place.value.__pydantic_fields_set__.difference_update(names)
            if None in names:
                _unset_renamed(place, place.layout, set(keys))


def _unset_renamed(place: Place, layout: Layout, keys: set[str]) -> None:
    """A field may have been read from an unset key under an older name, by an alias or by a validator."""
    moved = [place.data[key] for key in keys.intersection(place.unknown_keys())]
    for field in layout.fields:
        key = place.key_of(field)
        if key in keys or (key is None and getattr(place.value, field.name, None) in moved):
            place.value.__pydantic_fields_set__.discard(field.name)
