"""Envelopes to and from message bodies. A body is one JSON envelope, or a pack: an array of them."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, from_json, to_json

from sagaflow.core.errors import summarise
from sagaflow.core.limits import MAX_MESSAGE, Contract, Count, Labels, Line, Name, Seconds, Time, Trace
from sagaflow.core.messages import WIRE_VERSION, Answer, Command, Envelope, Reply
from sagaflow.core.payload import Payload, check_json
from sagaflow.core.plan import Kind, Patience, PlannedStep
from sagaflow.core.state import Call, Direction, Head, Origin, Outcome, Parent
from sagaflow.core.view import Report, StepReport

PACK_SIZE = 64
PACK_BYTES = 256 << 10
MAX_PACK_SIZE = 1000


_Round = Annotated[Count, Field(ge=1)]
_STATE_LIMITS: dict[type, dict[str, Any]] = {
    Origin: {
        "version": _Round,
        "labels": Labels,
        "input": Payload,
        "sent_input": Payload,
        "correlation_id": Line | None,
        "causation_id": Line | None,
        "trace": Trace | None,
        "context": Labels | None,
    },
    Head: {
        "watchers": tuple[tuple[Name, Name], ...],
        "stops": Count,
        "hops": Count | None,
        "stop_event": Annotated[str, Field(pattern=r"^[a-z0-9-]{1,22}$")] | None,
    },
    Parent: {"saga": Name, "id": Line, "uid": Name, "step": Line},
    PlannedStep: {"name": Line, "contract": Contract},
    Patience: {"deadline": Seconds},
    Call: {"sent_at": Time, "round": _Round, "failed_round": Count, "key": Line | None},
    Report: {"input": Payload, "output": Payload},
    StepReport: {"result": Payload},
}
"""The rules trust a run's state, and copy these fields into envelopes. From the wire, they must fit there."""


def _tighten(schema: Any) -> Any:
    """Add those limits, allow only finite numbers, and stop every collection at its first fault.

    Collecting millions of faults takes minutes and gigabytes.
    """
    if isinstance(schema, list):
        return [_tighten(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    if kind == "dataclass" and (limits := _STATE_LIMITS.get(schema["cls"])):
        fields = [_retyped(f, limits[f["name"]]) if f["name"] in limits else f for f in schema["schema"]["fields"]]
        schema = schema | {"schema": schema["schema"] | {"fields": fields}}
    tight = {key: _tighten(part) for key, part in schema.items()}
    if kind in ("list", "tuple", "dict"):
        tight["fail_fast"] = True
    elif kind == "float":
        tight["allow_inf_nan"] = False
    return tight


def _retyped(field: dict[str, Any], kind: Any) -> dict[str, Any]:
    old, new = field["schema"], TypeAdapter(kind).core_schema
    return field | {"schema": old | {"schema": new} if old["type"] == "default" else new}


def _check_hop(envelope: Envelope) -> Envelope:
    """A hop whose parts disagree would make the rules raise, in a worker only after its handler has run."""
    if not isinstance(envelope, Command | Reply) or (hop := envelope.hop) is None:
        return envelope
    head, entry, origin = hop.head, hop.entry, hop.entry.origin
    if origin is None or (origin.saga, origin.id, origin.uid) != (envelope.saga, envelope.id, envelope.uid):
        raise ValueError("its hop is of another run")
    steps = {step.name: step for step in origin.plan.steps}
    calls = {(call.step, call.direction): call for call in entry.calls}
    current = [calls.get((name, head.direction)) for name in (*head.flights, *head.ended)]
    if not (
        0 < len(steps) == len(origin.plan.steps)
        and (0 if head.direction is Direction.DO else -1) <= head.position < len(steps)
        and all(s.kind in (Kind.STEP, Kind.ROLLBACK) and not (s.fan_out or s.parallel) for s in steps.values())
        and all(name in steps and (name, Direction.DO) in calls for name, _ in calls)
        and all(name in entry.inputs or call.outcome is Outcome.SKIPPED for (name, _), call in calls.items())
        and all(call and (call.outcome is None) == (call.step in head.flights) for call in current)
    ):
        raise ValueError("the parts of its hop do not agree")
    for value in (*entry.inputs.values(), *(call.result for call in entry.calls)):
        check_json(value)
    return envelope


_Tagged = Annotated[Envelope, Field(discriminator="type")]
_Checked = Annotated[_Tagged, AfterValidator(_check_hop)]
_Pack = Annotated[list[_Checked], Field(min_length=1, max_length=MAX_PACK_SIZE)]
ENVELOPE: TypeAdapter[Envelope] = TypeAdapter(_Tagged)
_SERIALIZERS = {kind: TypeAdapter(kind).serializer for kind in get_args(Envelope)}
_ONE = SchemaValidator(_tighten(TypeAdapter(_Checked).core_schema))
_PACK = SchemaValidator(_tighten(TypeAdapter(_Pack).core_schema))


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
    is_pack = body.lstrip().startswith(b"[")
    if len(body) <= PACK_BYTES:
        with suppress(ValidationError):
            return [*_PACK.validate_json(body)] if is_pack else [_ONE.validate_json(body)]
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
        envelope: Envelope = _ONE.validate_python(data)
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
