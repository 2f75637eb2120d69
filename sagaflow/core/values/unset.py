"""Keeping track of the fields that nobody set. Stored JSON has every field, so that each default is fixed once."""

from collections.abc import Mapping
from typing import Any

from sagaflow.core.protocol.payload import Json
from sagaflow.core.values.places import Place, places, pointer_to
from sagaflow.core.values.schema import Survey


def find_unset(survey: Survey, value: Any, data: Json) -> dict[str, list[str]]:
    found = {}
    for place in places(survey, value, data):
        if place.layout.is_model:
            were_set = place.value.__pydantic_fields_set__
            if keys := [key for key, name in place.layout.names.items() if name not in were_set]:
                found[place.pointer] = keys
    return found


def restore_unset(survey: Survey, value: Any, data: Json, unset: Mapping[str, list[str]]) -> dict[str, Place]:
    """Return the places that have unset keys, and a field which a validator has filled, perhaps from one of them."""
    unsure = {}
    for place in places(survey, value, data):
        if (layout := place.layout).is_model and (keys := unset.get(place.pointer)):
            were_set, names = place.value.__pydantic_fields_set__, list(map(layout.names.get, keys))
            were_set.difference_update(names)
            if None in names:  # A field may have been read under an older name.
                were_set.difference_update(field.name for field in layout.fields if place.key_of(field) in keys)
            if survey.sees_raw_fields and any(f.name in were_set and not place.key_of(f) for f in layout.fields):
                unsure[place.pointer] = place
    return unsure


def holds_default(value: Json) -> bool:
    """Whether an unset field can be taken to hold its default. A list or a dict may have been filled in place."""
    return not (value and isinstance(value, list | dict))


def without_unset(data: Json, unset: Mapping[str, list[str]], pointer: str = "") -> Json:
    if isinstance(data, dict):
        keys = set(unset.get(pointer, ()))
        kept = [(key, item) for key, item in data.items() if key not in keys or not holds_default(item)]
        return {key: without_unset(item, unset, pointer_to(pointer, key)) for key, item in kept}
    if isinstance(data, list):
        return [without_unset(item, unset, pointer_to(pointer, index)) for index, item in enumerate(data)]
    return data
