"""What an envelope must be for the rules to trust it."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter
from pydantic_core import SchemaValidator

from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.limits import Contract, Count, Labels, Line, Name, Seconds, Time, Trace
from sagaflow.core.protocol.messages import Command, Envelope, Reply
from sagaflow.core.protocol.payload import Payload, check_json
from sagaflow.core.protocol.plan import Kind, PlannedStep, StepPolicy
from sagaflow.core.protocol.report import Report, StepReport
from sagaflow.core.protocol.state import Origin, Parent, StepCall
from sagaflow.core.protocol.status import Direction, Outcome, Status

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
    StepPolicy: {"deadline": Seconds},
    StepCall: {"sent_at": Time, "round": _Round, "failed_round": Count, "key": Line | None},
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


_HOP_STATUSES = {
    *((Direction.DO, status) for status in (Status.RUNNING, Status.STOPPED, Status.COMPLETED)),
    *((Direction.UNDO, status) for status in (Status.COMPENSATING, Status.STOPPED, Status.COMPENSATED)),
}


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
        and (head.direction, head.status) in _HOP_STATUSES
        and all(s.kind in (Kind.STEP, Kind.ROLLBACK) and not (s.fan_out or s.parallel) for s in steps.values())
        and all(name in steps and (name, Direction.DO) in calls for name, _ in calls)
        and all(name in entry.inputs or call.outcome is Outcome.SKIPPED for (name, _), call in calls.items())
        and all(call and (call.outcome is None) == (call.step in head.flights) for call in current)
    ):
        raise ValueError("the parts of its hop do not agree")
    for value in (*entry.inputs.values(), *(call.result for call in entry.calls)):
        check_json(value)
    return envelope


_Checked = Annotated[Envelope, Field(discriminator="type"), AfterValidator(_check_hop)]
_Pack = Annotated[list[_Checked], Field(min_length=1, max_length=MAX_PACK_SIZE)]
ONE = SchemaValidator(_tighten(TypeAdapter(_Checked).core_schema))
PACK = SchemaValidator(_tighten(TypeAdapter(_Pack).core_schema))
