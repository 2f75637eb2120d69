"""Walking through a value and its JSON together, to find which object in the JSON belongs to which model."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic import RootModel
from pydantic_core import PydanticSerializationError, from_json, to_json

from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.secrets import SECRETS
from sagaflow.core.values.schema import Field, Layout, Survey

_CONTAINERS = (dict, list)
_SCALARS = (str, int, float, bool, type(None))


def pointer_to(parent: str, key: str | int) -> str:
    """The JSON Pointer (RFC 6901) of a key or an index. That of the whole payload is the empty string."""
    pointer = f"{parent}/{key.replace('~', '~0').replace('/', '~1') if isinstance(key, str) else key}"
    # Without this, one long key above many objects would take memory without bound.
    return pointer if len(pointer) <= 256 else "#" + sha256(pointer.encode(errors="replace")).hexdigest()[:16]


@dataclass(slots=True)
class Place:
    """A model, dataclass or TypedDict, and the JSON object that stands for it."""

    pointer: str
    value: Any
    data: dict[str, Json]
    layout: Layout

    def key_of(self, field: Field) -> str | None:
        for key in field.keys:
            if key in self.data:
                return key
        return None

    def unknown_keys(self) -> list[str]:
        """The keys that the value has no room for."""
        extra = self.value if type(self.value) is dict else getattr(self.value, "__pydantic_extra__", None) or ()
        return [key for key in self.data if key not in self.layout.keys and key not in extra]

    def missing_fields(self) -> list[Field]:
        """The fields for which the JSON has nothing, and no validator supplied. Call it before `restore_unset`."""
        supplied = self.value if type(self.value) is dict else getattr(self.value, "__pydantic_fields_set__", ())
        fields = [field for field in self.layout.fields if field.is_always_written and field.name not in supplied]
        return [field for field in fields if self.key_of(field) is None]


def places(survey: Survey, value: Any, data: Json) -> list[Place]:
    """Outer places come before those inside them."""
    layouts = survey.layouts
    layout = layouts.get(type(value))
    if layout and not layout.nested and type(data) is dict and not getattr(value, "__pydantic_extra__", None):
        return [Place("", value, data, layout)]  # Most values are flat, and setting up the walk is most of its cost.
    found: list[Place] = []

    def visit(value: Any, data: Json, pointer: str) -> None:
        if layout := layouts.get(type(value)):
            visit_record(value, _embedded(data) if type(data) is str else data, pointer, layout)
        elif type(value) not in _CONTAINERS and isinstance(value, (RootModel, *SECRETS)):
            visit(value.root if isinstance(value, RootModel) else value.get_secret_value(), data, pointer)
        elif type(data) is list:
            for index, item in _items(value, data):
                if type(item) not in _SCALARS:
                    visit(item, data[index], pointer_to(pointer, index))
        elif type(data) is dict and isinstance(value, Mapping):
            if layout := _typed_dict_layout(survey, value, data):
                found.append(Place(pointer, value, data, layout))
            # Keys that are not text, such as numbers, are written as text, in the same order.
            has_same_keys = len(value) != len(data) or all(key in data for key in value)
            visit_items(value.items() if has_same_keys else zip(data, value.values(), strict=True), data, pointer)

    def visit_record(value: Any, data: Json, pointer: str, layout: Layout) -> None:
        if type(data) is dict:
            found.append(place := Place(pointer, value, data, layout))
            if layout.nested:
                visit_items([(place.key_of(f), getattr(value, f.name, None)) for f in layout.nested], data, pointer)
            if layout.is_model and (extra := value.__pydantic_extra__):
                visit_items(extra.items(), data, pointer)

    def visit_items(items: Iterable[tuple[Any, Any]], data: dict[str, Json], pointer: str) -> None:
        for key, item in items:
            if type(item) not in _SCALARS and key in data:
                visit(item, data[key], pointer_to(pointer, key))

    visit(value, data, "")
    return found


def _embedded(text: str) -> Json:
    """A field of the type `Json[Model]` is written as text."""
    with suppress(ValueError):
        return from_json(text)


def _typed_dict_layout(survey: Survey, value: Mapping[Any, Any], data: dict[str, Json]) -> Layout | None:
    """A TypedDict is a plain dict at run time, so it is recognised by its keys."""
    for layout in survey.typed_dicts:
        if value.keys() == {field.name for field in layout.fields if not data.keys().isdisjoint(field.keys)}:
            return layout
    return None


def _items(value: Any, data: list[Json]) -> Iterator[tuple[int, Any]]:
    if isinstance(value, list | tuple | deque) and len(value) == len(data):
        yield from enumerate(value)
    elif isinstance(value, set | frozenset) and data and isinstance(data[0], dict):
        indexes = {to_json(item): index for index, item in enumerate(data)}  # A set has no order.
        for item in value:
            with suppress(KeyError, PydanticSerializationError):
                yield indexes[to_json(item, by_alias=True, round_trip=True)], item
