"""Envelopes to and from message bodies. A body is one JSON envelope, or a pack: an array of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, from_json, to_json

from sagaflow.core.errors import summarise
from sagaflow.core.limits import MAX_MESSAGE
from sagaflow.core.messages import WIRE_VERSION, Answer, Envelope

PACK_SIZE = 64
PACK_BYTES = 256 << 10
MAX_PACK_SIZE = 1000


def _fail_fast(schema: Any) -> Any:
    """Stop every collection at its first fault. Collecting millions of them takes minutes and gigabytes."""
    if isinstance(schema, list):
        return [_fail_fast(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    extra = {"fail_fast": True} if schema.get("type") in ("list", "tuple", "dict") else {}
    return {key: _fail_fast(part) for key, part in schema.items()} | extra


_Tagged = Annotated[Envelope, Field(discriminator="type")]
_Pack = Annotated[list[_Tagged], Field(min_length=1, max_length=MAX_PACK_SIZE)]
ENVELOPE: TypeAdapter[Envelope] = TypeAdapter(_Tagged)
_SERIALIZERS = {kind: TypeAdapter(kind).serializer for kind in get_args(Envelope)}
_ONE = SchemaValidator(_fail_fast(ENVELOPE.core_schema))
_PACK = SchemaValidator(_fail_fast(TypeAdapter(_Pack).core_schema))


@dataclass
class Unreadable:
    body: bytes
    reason: str


def encode(envelope: Envelope) -> bytes:
    body = _SERIALIZERS[type(envelope)].to_json(envelope, exclude_none=True)
    if len(body) > MAX_MESSAGE and isinstance(envelope, Answer) and envelope.run and not envelope.run.trimmed:
        steps = [replace(step, result=None) for step in envelope.run.steps]
        return encode(replace(envelope, run=replace(envelope.run, steps=steps, trimmed=True)))
    return body


def pack(bodies: Iterable[bytes]) -> Iterator[bytes]:
    """Join encoded envelopes into as few messages as the limits allow."""
    group: list[bytes] = []
    size = 0
    for body in bodies:
        if group and (len(group) == PACK_SIZE or size + len(body) > PACK_BYTES):
            yield _join(group)
            group, size = [], 0
        group.append(body)
        size += len(body)
    if group:
        yield _join(group)


def _join(group: list[bytes]) -> bytes:
    return group[0] if len(group) == 1 else b"[" + b",".join(group) + b"]"


def decode(body: bytes) -> list[Envelope | Unreadable]:
    """Never raises. A bad envelope in a pack does not spoil its neighbours."""
    if len(body) > MAX_MESSAGE:
        return [Unreadable(body, f"the message is {len(body):,} bytes and the limit is {MAX_MESSAGE:,}")]
    if not body.lstrip().startswith(b"["):
        return [_decode_one(body)]
    try:
        return [*_PACK.validate_json(body)]
    except ValidationError as error:
        try:
            items = from_json(body)
        except ValueError:
            return [Unreadable(body, f"not a valid pack: {summarise(error)}")]
    if not 0 < len(items) <= MAX_PACK_SIZE or not all(isinstance(item, dict) for item in items):
        return [Unreadable(body, f"a pack must be an array of 1 to {MAX_PACK_SIZE} objects")]
    return [_decode_one(to_json(item)) for item in items]


def _decode_one(body: bytes) -> Envelope | Unreadable:
    try:
        envelope: Envelope = _ONE.validate_json(body)
    except ValidationError as error:
        if any(fault["loc"][1:] == ("v",) for fault in error.errors(include_input=False)):
            return Unreadable(body, f"its wire version is not {WIRE_VERSION}, the one that this release reads")
        return Unreadable(body, f"not a valid envelope: {summarise(error)}")
    return envelope
