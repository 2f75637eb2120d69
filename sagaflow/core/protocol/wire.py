"""Envelopes to and from message bodies. A body is one JSON envelope, or a pack: an array of them."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import pydantic_core
from msgspec.json import Decoder
from msgspec.structs import replace

from sagaflow.core.protocol import validation
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_MESSAGE, MAX_NESTING
from sagaflow.core.protocol.messages import WIRE_VERSION, Answer, Envelope
from sagaflow.core.protocol.report import Report
from sagaflow.core.protocol.structs import UNREADABLE, to_json

PACK_SIZE = 64
PACK_BYTES = 256 << 10
MAX_PACK_SIZE = 1000

_PACK_LENGTH = msgspec.Meta(min_length=1, max_length=MAX_PACK_SIZE)
# They are not strict, because some languages write a whole number as 1.0.
_ONE: Decoder[Envelope] = Decoder(Envelope, strict=False)
_PACK: Decoder[list[Envelope]] = Decoder(Annotated[list[Envelope], _PACK_LENGTH], strict=False)
_FAULTS = (*UNREADABLE, InvalidInput)


@dataclass
class Unreadable:
    body: bytes
    reason: str


def encode(envelope: Envelope) -> bytes:
    body = to_json(envelope)
    if len(body) > MAX_MESSAGE and isinstance(envelope, Answer):
        run, runs = envelope.run and _trimmed(envelope.run), envelope.runs and list(map(_trimmed, envelope.runs))
        return to_json(replace(envelope, run=run, runs=runs))
    return body


def _trimmed(run: Report) -> Report:
    return replace(run, steps=[replace(step, result=None, result_meta=None) for step in run.steps], trimmed=True)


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
    with _no_collecting() if len(body) > PACK_BYTES else nullcontext():
        if not body.lstrip().startswith(b"["):
            return [_decode_one(body)]
        with suppress(*_FAULTS):
            validation.check(envelopes := _PACK.decode(body))
            return [*envelopes]
        return _decode_one_by_one(body)


def _decode_one_by_one(pack: bytes) -> list[Envelope | Unreadable]:
    """This parser also reads NaN, which is not JSON, and so one envelope with NaN does not spoil the pack."""
    try:
        parts = pydantic_core.from_json(pack)
    except ValueError as error:
        return [Unreadable(pack, f"not a valid pack: {_describe(error)}")]
    if not 0 < len(parts) <= MAX_PACK_SIZE or not all(isinstance(part, dict) for part in parts):
        return [Unreadable(pack, f"a pack must be an array of 1 to {MAX_PACK_SIZE} objects")]
    return [_decode_one(pydantic_core.to_json(part)) for part in parts]


def _decode_one(body: bytes) -> Envelope | Unreadable:
    try:
        validation.check([envelope := _ONE.decode(body)])
    except _FAULTS as error:
        if str(error).endswith("`$.v`"):
            return Unreadable(body, f"its wire version is not {WIRE_VERSION}, the one that this release reads")
        return Unreadable(body, f"not a valid envelope: {_describe(error)}")
    return envelope


def _describe(error: Exception) -> str:
    """A message can quote a value of any length, and ends with the place of the fault."""
    text = f"it is nested more than {MAX_NESTING} deep" if isinstance(error, RecursionError) else str(error)
    return text if len(text) <= 300 else f"{text[:200]} ... {text[-100:]}"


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
