"""Taking a value into a run: checking it once, and fixing its defaults so that every later reader sees the same."""

from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import Any

from msgspec.structs import replace
from pydantic_core import to_json

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.payload import NO_META, Encoded, Meta
from sagaflow.core.values.codec import Codec, copy_of
from sagaflow.core.values.provenance import Merge, Provenance, Remainder
from sagaflow.core.values.readers import Checks

_MOST_PROBES = 20
"""How many keys are tried one by one, to see whether a validator reads them. Any others are taken to be read."""


def from_model(encoded: Encoded) -> Encoded:
    """Mark a value for a request as one that its model has validated."""
    return Encoded(encoded.data, replace(encoded.meta, made_by="model") if encoded.meta else _FROM_MODEL)


_FROM_MODEL = Meta(made_by="model")


def accept(codec: Codec[Any], sent: Encoded, *, upgrade: bool = False) -> Encoded:
    """Return what to store for a request's value. Raises `InvalidInput`.

    What a model has validated is stored as it was sent, unless it is to be upgraded to a later version's model.
    """
    meta = sent.meta or NO_META
    if meta.made_by == "model" and not upgrade:
        return with_defaults(codec, Encoded(sent.data, _without_maker(meta)), Checks.TIMELESS)
    data, provenance = copy_of(sent).data, Provenance()
    checks = Checks.TIMELESS if meta.made_by == "model" else Checks.ALL
    value = codec.decode(data, meta, checks, provenance)
    unused = _unused_keys(codec, Encoded(data, meta), checks, provenance)
    if meta.made_by == "person":
        _refuse_unused(codec, provenance, meta)
    encoded = codec.encode(value, provenance)
    return Encoded(encoded.data, replace(encoded.meta or NO_META, ignored=sorted(unused))) if unused else encoded


def _without_maker(meta: Meta) -> Meta | None:
    return None if meta == _FROM_MODEL else replace(meta, made_by=None)


def unused_keys(codec: Codec[Any], stored: Encoded, checks: Checks) -> set[str]:
    """The names of the keys, at any depth, that make no difference to the value."""
    stored, provenance = copy_of(stored), Provenance()
    codec.decode(*stored, checks, provenance)
    return _unused_keys(codec, stored, checks, provenance)


def _unused_keys(codec: Codec[Any], encoded: Encoded, checks: Checks, provenance: Provenance) -> set[str]:
    """A validator may remove a key that is not a field, or read it. Such a key is dropped from the provenance."""
    remainders = list(provenance.remainders.values())
    names = {key for remainder in remainders for key in remainder.keys}
    if names and codec.adapter.survey.has_raw_validators:
        names &= codec.adapter.ignored_keys(to_json(encoded.data), encoded.meta or NO_META, checks)
        matter = partial(_matter, codec, encoded, checks, remainders)
        if matter(names):
            names = {name for name in sorted(names)[:_MOST_PROBES] if not matter({name})}
        for remainder in remainders:
            remainder.keys = [key for key in remainder.keys if key in names]
    return names


def _matter(codec: Codec[Any], encoded: Encoded, checks: Checks, remainders: list[Remainder], names: set[str]) -> bool:
    def read() -> Any:
        return codec.adapter.to_python(codec.decode(*encoded, checks), exclude_unset=True)

    places = [(one.place.data, key, one.place.data[key]) for one in remainders for key in one.keys if key in names]
    try:
        with_them = read()
        for data, key, _ in places:
            del data[key]
        return bool(read() != with_them)
    except Exception:
        return True
    finally:
        for data, key, value in places:
            data[key] = value


def _refuse_unused(codec: Codec[Any], provenance: Provenance, meta: Meta) -> None:
    ignored = set(meta.ignored or ())
    for remainder in provenance.remainders.values():
        place = remainder.place
        for key in remainder.keys:
            if place.pointer or key not in ignored:
                near = get_close_matches(key[:100], place.layout.names, 1)
                path = f"{place.pointer}/{key}"[1:].replace("/", ".")[:100]
                raise InvalidInput(
                    f"{codec.what} does not fit {codec.adapter.name}: {path}: there is no such field, so nothing "
                    f"would use it. {f'Did you mean {near[0]}?' if near else 'Correct it, or leave it out.'}"
                )


def with_defaults(codec: Codec[Any], stored: Encoded, checks: Checks = Checks.TYPES) -> Encoded:
    """Add the defaults of fields that the model has gained since the value was written. Raises `InvalidInput`.

    Nothing is added to a value that has fields which the model lacks, because it may be the model that is behind.
    """
    gaps, ignored = codec.gaps(*stored, checks), set((stored.meta or NO_META).ignored or ())
    if not all(ignored.issuperset(place.unknown_keys()) for place in gaps):
        return stored
    if not any(place.missing_fields() for place in gaps):
        return stored
    provenance = Provenance()
    value = codec.decode(*stored, checks, provenance)
    with suppress(InvalidInput):
        ours, (data, _), merge = codec.encode(value, provenance), copy_of(stored), Merge(stored.meta)
        merge.add_missing(data, ours.data, ours.meta or NO_META)
        if codec.reads_as(completed := Encoded(data, merge.meta()), value):
            return completed
    return stored


def is_same_value(codec: Codec[Any], one: Encoded, other: Encoded, *, as_set: bool = False) -> bool:
    """Equal values can be written differently: a set has no order. Fields that the model lacks count too.

    With `as_set`, a default that was made afresh for each, such as the time, does not tell them apart.
    """
    provenances = Provenance(), Provenance()
    try:
        first, second = codec.decode(*one, provenance=provenances[0]), codec.decode(*other, provenance=provenances[1])
        set_fields = partial(codec.adapter.to_python, exclude_unset=True)
        is_equal = first == second or (as_set and set_fields(first) == set_fields(second))
    except Exception:  # Comparing a user's values can raise too.
        return False
    return bool(is_equal) and _unknown_fields(provenances[0]) == _unknown_fields(provenances[1])


def _unknown_fields(provenance: Provenance) -> dict[tuple[str, str], bytes]:
    return {
        (one.place.pointer, key): to_json(one.place.data[key])
        for one in provenance.remainders.values()
        for key in one.set_keys()
    }
