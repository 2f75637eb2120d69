"""Passing on the parts of a value that this process does not know.

During a deploy, a process may read a value that has more fields than its own model. When user code hands that value
on, whole or in parts, as in `lambda run: run.input.lines`, the other fields must go with it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, is_dataclass
from typing import Any

from msgspec.structs import replace
from pydantic import BaseModel

from sagaflow.core.protocol.payload import NO_META, Encoded, Json, Meta
from sagaflow.core.values.fingerprints import name_part
from sagaflow.core.values.places import Place, places, pointer_to
from sagaflow.core.values.schema import Survey


@dataclass
class Remainder:
    """The fields of one object that its model had no room for."""

    place: Place
    keys: list[str]
    meta: Meta

    def set_keys(self) -> list[str]:
        unset = set((self.meta.unset or {}).get(self.place.pointer, ()))
        return [key for key in self.keys if key not in unset]


class _FieldsSet(set[str]):
    """A model's `model_fields_set`, with a label. `model_copy` copies it, so a changed copy is recognised too."""

    label: int


class Provenance:
    """What one call of user code has been given, as far as it matters to the values that the call hands on."""

    def __init__(self) -> None:
        self.objectors: set[str] = set()
        """Validators that accepted those values once, and refuse them now."""
        self.remainders: dict[int, Remainder] = {}
        self.values: list[tuple[Survey, Any]] = []
        self._parts: dict[int, tuple[Survey, Any]] = {}
        self._searched = 0

    def has_validated(self, survey: Survey, value: Any) -> bool:
        """Whether the value is part of one that the call was given, whose model had all of these validators."""
        for source, root in self.values[self._searched :]:
            self._parts.update({id(part): (source, part) for part in _parts_of(root)})
        self._searched = len(self.values)
        found = self._parts.get(id(value))
        return found is not None and set(map(name_part, survey.validators)).issubset(
            map(name_part, found[0].validators)
        )

    def remember(self, place: Place, meta: Meta) -> None:
        if not (keys := place.unknown_keys()):
            return
        value = place.value
        self.remainders[id(value)] = Remainder(place, keys, meta)  # This keeps the value alive, and its id unique.
        if isinstance(value, BaseModel):
            labelled = _FieldsSet(value.__pydantic_fields_set__)
            labelled.label = id(value)
            object.__setattr__(value, "__pydantic_fields_set__", labelled)

    def restore(self, survey: Survey, value: Any, encoded: Encoded) -> Encoded:
        """Put the unknown fields back into the value's JSON, which is changed in place."""
        merged = Merge(encoded.meta)
        for place in places(survey, value, encoded.data):
            label = getattr(getattr(place.value, "__pydantic_fields_set__", None), "label", id(place.value))
            if remainder := self.remainders.get(label):
                source = remainder.place
                merged.add(remainder.keys, place.data, place.pointer, source.data, source.pointer, remainder.meta)
        return Encoded(encoded.data, merged.meta())


def _parts_of(root: Any) -> list[Any]:
    found, stack = {}, [root]
    while stack:
        if id(value := stack.pop()) not in found:
            found[id(value)] = value
            if isinstance(value, dict | list | tuple | set | frozenset):
                stack += value.values() if isinstance(value, dict) else value
            elif isinstance(value, BaseModel) or is_dataclass(value):
                stack += getattr(value, "__dict__", {}).values()
    return list(found.values())


class Merge:
    """Adds fields of other payloads to one payload, and builds the `Meta` of the result."""

    def __init__(self, meta: Meta | None) -> None:
        self._meta = meta or NO_META
        self._unset = {pointer: list(keys) for pointer, keys in (self._meta.unset or {}).items()}
        self._types = dict(self._meta.types or {})
        self._sources: dict[int, Meta] = {}

    def add(self, keys: Iterable[str], target: Json, to: str, source: Json, origin: str, meta: Meta) -> None:
        """Copy those of the keys that the target lacks. `to` and `origin` are the pointers of the two objects."""
        unset = set((meta.unset or {}).get(origin, ()))
        for key in [key for key in keys if key not in target]:
            target[key] = source[key]
            self._sources[id(meta)] = meta
            if key in unset:
                self._unset.setdefault(to, []).append(key)
            self._move(source[key], pointer_to(origin, key), pointer_to(to, key), meta)

    def add_missing(self, target: Json, source: Json, meta: Meta, pointer: str = "") -> None:
        """Copy every key, at any depth, that the source has and the target lacks."""
        if isinstance(target, dict) and isinstance(source, dict):
            for key in source.keys() & target.keys():
                self.add_missing(target[key], source[key], meta, pointer_to(pointer, key))
            self.add(source, target, pointer, source, pointer, meta)
        elif isinstance(target, list) and isinstance(source, list) and len(target) == len(source):
            for index, item in enumerate(source):
                self.add_missing(target[index], item, meta, pointer_to(pointer, index))

    def _move(self, data: Json, origin: str, to: str, meta: Meta) -> None:
        if meta.unset and origin in meta.unset:
            self._unset[to] = meta.unset[origin]
        if meta.types and origin in meta.types:
            self._types[to] = meta.types[origin]
        for key, item in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
            self._move(item, pointer_to(origin, key), pointer_to(to, key), meta)

    def meta(self) -> Meta | None:
        metas = [self._meta, *self._sources.values()]
        merged = replace(
            self._meta,
            unset=self._unset or None,
            types=self._types or None,
            passed=sorted({name for meta in metas for name in meta.passed or ()}) or None,
            secrets=sorted({name for meta in metas for name in meta.secrets or ()}) or None,
            ignored=sorted({name for meta in metas for name in meta.ignored or ()}) or None,
            skip=next((meta.skip for meta in metas if meta.skip), None),
        )
        return None if merged == NO_META else merged
