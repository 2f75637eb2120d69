"""What an envelope must be for the rules to trust it, beyond the types and limits of its fields."""

import gc
import re
from collections.abc import Sequence
from typing import get_args, get_type_hints

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_NESTING, NAME, PARTICIPANT
from sagaflow.core.protocol.messages import Action, Answer, Command, Envelope, Reply
from sagaflow.core.protocol.payload import Json, Payload, check_json
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.state import Hop
from sagaflow.core.protocol.status import Direction, Outcome, Status

_PAYLOAD_FIELDS = {
    kind: [name for name, hint in get_type_hints(kind, include_extras=True).items() if hint == Payload]
    for kind in get_args(Envelope)
}
_CONTRACT = re.compile(rf"{PARTICIPANT}\.{NAME}")
_HOP_STATUSES = {
    *((Direction.DO, status) for status in (Status.RUNNING, Status.STOPPED, Status.COMPLETED)),
    *((Direction.UNDO, status) for status in (Status.COMPENSATING, Status.STOPPED, Status.COMPENSATED)),
}


def check(envelopes: Sequence[Envelope]) -> None:
    """Raises `InvalidInput`. The envelopes must have come from JSON text."""
    payloads = [getattr(envelope, name) for envelope in envelopes for name in _PAYLOAD_FIELDS[type(envelope)]]
    for envelope in envelopes:
        if isinstance(envelope, Command | Reply):
            if envelope.hop:
                payloads += _check_hop(envelope, envelope.hop)
            if type(envelope) is Command and envelope.event:
                payloads.append(envelope.event.data)
        elif isinstance(envelope, Answer):
            for run in [envelope.run] if envelope.run else envelope.runs or ():
                payloads += (run.input, run.output, *(step.result for step in run.steps))
        elif isinstance(envelope, Action) and envelope.then:
            if any(later.then or (later.saga, later.id) != (envelope.saga, envelope.id) for later in envelope.then):
                raise InvalidInput("`then` must be a plain list of actions on the same run")
            payloads += [later.result for later in envelope.then]
    if not _are_shallow(payloads):
        for payload in payloads:
            check_json(payload)


def _are_shallow(values: list[Json]) -> bool:
    """The garbage collector lists what a whole level of lists and dicts holds, far faster than a Python loop can."""
    for _ in range(MAX_NESTING):
        values = gc.get_referents(*values)
        if not values:
            return True
    return False


def _check_hop(envelope: Command | Reply, hop: Hop) -> list[Json]:
    """Return its payloads. A hop whose parts disagree would make the rules raise, after a handler has run."""
    head, entry, origin = hop.head, hop.entry, hop.entry.origin
    if origin is None or (origin.saga, origin.id, origin.uid) != (envelope.saga, envelope.id, envelope.uid):
        raise InvalidInput("its hop is of another run")
    steps = {step.name: step for step in origin.plan.steps}
    calls = {(call.step, call.direction): call for call in entry.calls}
    current = [calls.get((name, head.direction)) for name in (*head.flights, *head.ended)]
    if not (
        origin.version
        and 0 < len(steps) == len(origin.plan.steps)
        and (0 if head.direction is Direction.DO else -1) <= head.position < len(steps)
        and (head.direction, head.status) in _HOP_STATUSES
        and all(map(_can_be_chained, steps.values()))
        and all(name in steps and (name, Direction.DO) in calls for name, _ in calls)
        and all(name in entry.inputs or call.outcome is Outcome.SKIPPED for (name, _), call in calls.items())
        and all(call and (call.outcome is None) == (call.step in head.flights) for call in current)
    ):
        raise InvalidInput("the parts of its hop do not agree")
    return [origin.input, origin.sent_input, *entry.inputs.values(), *(call.result for call in entry.calls)]


def _can_be_chained(step: PlannedStep) -> bool:
    is_one_command = step.kind in (Kind.STEP, Kind.ROLLBACK) and not (step.fan_out or step.parallel)
    return is_one_command and bool(_CONTRACT.fullmatch(step.contract))
