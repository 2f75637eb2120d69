"""Passing on the parts of a value that this process does not know.

During a deploy, a process may read a value that has more fields than its own model. When user code hands that value
on, whole or in parts, as in `lambda run: run.input.lines`, the other fields must go with it.
"""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from sagaflow.core.protocol.payload import NO_META, Encoded, Json, Meta
from sagaflow.core.values.places import Place, places, pointer_to
from sagaflow.core.values.schema import Survey


@dataclass
class Remainder:
    """The fields of one object that its model had no room for."""

    place: Place
    keys: list[str]
    meta: Meta


class _FieldsSet(set[str]):
    """A model's `model_fields_set`, with a label. `model_copy` copies it, so a changed copy is recognised too."""

    label: int


class Provenance:
    """What one call of user code has been given, as far as it matters to the values that the call hands on."""

    def __init__(self) -> None:
        self.excused: set[str] = set()
        """Validators that accepted those values once, and refuse them now."""
        self.remainders: dict[int, Remainder] = {}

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
                for key in remainder.keys:
                    merged.add(key, place.data, place.pointer, source.data, source.pointer, remainder.meta)
        return Encoded(encoded.data, merged.meta())


class Merge:
    """Adds fields of other payloads to one payload, and builds the `Meta` of the result."""

    def __init__(self, meta: Meta | None) -> None:
        self._meta = meta or NO_META
        self._unset = {pointer: list(keys) for pointer, keys in (self._meta.unset or {}).items()}
        self._types = dict(self._meta.types or {})
        self._sources: dict[int, Meta] = {}

    def add(self, key: str, target: Json, to: str, source: Json, origin: str, meta: Meta) -> None:
        """Copy one key, unless the target has it. `to` and `origin` are the pointers of the two objects."""
        if key not in target:
            target[key] = source[key]
            self._sources[id(meta)] = meta
            if key in (meta.unset or {}).get(origin, ()):
                self._unset.setdefault(to, []).append(key)
            self._move(source[key], pointer_to(origin, key), pointer_to(to, key), meta)

    def add_missing(self, target: Json, source: Json, meta: Meta, pointer: str = "") -> None:
        """Copy every key, at any depth, that the source has and the target lacks."""
        if isinstance(target, dict) and isinstance(source, dict):
            for key in source:
                if key in target:
                    self.add_missing(target[key], source[key], meta, pointer_to(pointer, key))
                self.add(key, target, pointer, source, pointer, meta)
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
            spare=sorted({name for meta in metas for name in meta.spare or ()}) or None,
            skip=next((meta.skip for meta in metas if meta.skip), None),
        )
        return None if merged == NO_META else merged
