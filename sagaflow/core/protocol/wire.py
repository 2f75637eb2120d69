"""Envelopes to and from message bodies. A body is one JSON envelope, or a pack: an array of them."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from sagaflow.core.protocol.errors import summarise
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.core.protocol.messages import WIRE_VERSION, Answer, Envelope
from sagaflow.core.protocol.validation import MAX_PACK_SIZE, ONE, PACK

PACK_SIZE = 64
PACK_BYTES = 256 << 10


_SERIALIZERS = {kind: TypeAdapter(kind).serializer for kind in get_args(Envelope)}


@dataclass
class Unreadable:
    body: bytes
    reason: str


def encode(envelope: Envelope) -> bytes:
    body = _SERIALIZERS[type(envelope)].to_json(envelope, exclude_none=True)
    if len(body) > MAX_MESSAGE and isinstance(envelope, Answer) and envelope.run and not envelope.run.trimmed:
        steps = [replace(step, result=None, result_meta=None) for step in envelope.run.steps]
        return encode(replace(envelope, run=replace(envelope.run, steps=steps, trimmed=True)))
    return body


def split_into_packs(bodies: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Group encoded envelopes into as few messages as the limits allow. `join` makes each group a body."""
    group: list[bytes] = []
    size = 0
    for body in bodies:
        if group and (len(group) == PACK_SIZE or size + len(body) > PACK_BYTES):
            yield group
            group, size = [], 0
        group.append(body)
        size += len(body)
    if group:
        yield group


def join(group: list[bytes]) -> bytes:
    return group[0] if len(group) == 1 else b"[" + b",".join(group) + b"]"


def decode(body: bytes) -> list[Envelope | Unreadable]:
    """Never raises. A bad envelope in a pack does not spoil its neighbours."""
    if len(body) > MAX_MESSAGE:
        return [Unreadable(body, f"the message is {len(body):,} bytes and the limit is {MAX_MESSAGE:,}")]
    is_pack = body.lstrip().startswith(b"[")
    if len(body) <= PACK_BYTES:
        with suppress(ValidationError):
            return [*PACK.validate_json(body)] if is_pack else [ONE.validate_json(body)]
    with _no_collecting():
        return _decode_with_care(body, is_pack)


def _decode_with_care(body: bytes, is_pack: bool) -> list[Envelope | Unreadable]:
    """Parse once. `validate_json` keeps a tree of its own, and copies it for each payload and each fault."""
    try:
        data = from_json(body)
    except ValueError as error:
        return [Unreadable(body, f"not a valid {'pack' if is_pack else 'envelope'}: Invalid JSON: {error}")]
    if not is_pack:
        return [_validate(data, body)]
    if not 0 < len(data) <= MAX_PACK_SIZE or not all(isinstance(item, dict) for item in data):
        return [Unreadable(body, f"a pack must be an array of 1 to {MAX_PACK_SIZE} objects")]
    return [_validate(item, body if len(data) == 1 else None) for item in data]


def _validate(data: object, body: bytes | None) -> Envelope | Unreadable:
    try:
        envelope: Envelope = ONE.validate_python(data)
    except ValidationError as error:
        if any(fault["loc"][1:] == ("v",) for fault in error.errors(include_input=False, include_context=False)):
            reason = f"its wire version is not {WIRE_VERSION}, the one that this release reads"
        else:
            reason = f"not a valid envelope: {summarise(error)}"
        return Unreadable(to_json(data) if body is None else body, reason)
    return envelope


@contextmanager
def _no_collecting() -> Iterator[None]:
    """JSON has no cycles, and looking for them among millions of new lists takes longer than making the lists."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
