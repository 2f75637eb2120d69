"""Starting a choreographed run. Its first participant records the start in its inbox, and sends the first command."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from sagaflow.core.choreography.hops import carrier, store_hop, with_hop
from sagaflow.core.definition.app import Definitions, find_saga
from sagaflow.core.definition.saga import Saga
from sagaflow.core.engine import rules
from sagaflow.core.engine.rules import TransitionResult
from sagaflow.core.engine.starts import check_repeat, origin_for
from sagaflow.core.engine.transition import Mode
from sagaflow.core.inbox import Record
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.messages import Answer, Envelope, Query, Start
from sagaflow.core.protocol.state import Origin
from sagaflow.core.protocol.status import Outcome


def first_participant(definitions: Definitions, saga: str) -> str | None:
    """The participant that records the saga's starts: that of the first step of its newest choreographed version.

    It is one for all versions, because a repeated start must meet the same inbox.
    """
    plans = [found.plan for _, found in sorted(definitions[saga].items()) if found.plan.choreographed]
    return plans[-1].steps[0].contract.partition(".")[0] if plans else None


def has_both_modes(versions: Mapping[int, Saga[Any]]) -> bool:
    return len({bool(saga.plan.choreographed) for saga in versions.values()}) > 1


def redirect(
    versions: Mapping[int, Saga[Any]], start: Start, origin: Origin, *, is_first_participant: bool
) -> Start | None:
    """The start to send on, if this process cannot record it. The version that the run gets decides its mode.

    A first participant keeps no pending runs, so it also sends on a start whose version it lacks.

    If the saga has versions in both modes, the id may belong to a run in the other mode. So a first participant lets
    an orchestrator look first, and an orchestrator first reads the hops that are waiting.
    """
    choreographed = bool(origin.plan.choreographed) if origin.has_plan else start.choreographed
    is_ours = (choreographed and origin.has_plan) if is_first_participant else not choreographed
    if not is_ours:
        start = _for_version(start, origin.version, choreographed=choreographed)
        return start if is_first_participant else replace(start, checked="runs")
    if len(versions) == 1 or not has_both_modes(versions):
        return None
    if is_first_participant:
        return None if start.checked else _for_version(start, origin.version, choreographed=False)
    return None if start.checked == "hops" else replace(start, choreographed=False, checked="hops")


def _for_version(start: Start, version: int, *, choreographed: bool) -> Start:
    """It names the version, so that a process with only older versions does not send it back."""
    meta = start.input_meta
    if meta and meta.made_by == "model" and start.version != version:
        meta = replace(meta, made_by="program")  # The model that validated the input was another version's.
    return replace(start, choreographed=choreographed, version=version, input_meta=meta)


def needs_first_participant(definitions: Definitions, start: Start) -> bool:
    """Whether an orchestrator that finds this in the queue of choreographed starts can only put it back."""
    try:
        plan = origin_for(definitions[start.saga], start, 0, "").plan
    except InvalidInput:
        return False
    return bool(plan.choreographed) or not plan.steps


class _FirstParticipant(Mode):
    receipt_queue = "starts"

    def redirect(self, versions: Mapping[int, Saga[Any]], start: Start, origin: Origin) -> Start | None:
        return redirect(versions, start, origin, is_first_participant=True)


FIRST_PARTICIPANT = _FirstParticipant()


def start_key(namespace: str, id: str) -> str:
    return f"start/{namespace}/{id}"


def record_start(
    definitions: Definitions, start: Start, now: float, uid: str
) -> tuple[Record | None, TransitionResult]:
    """The inbox record of a new run. If there is none, the result says what to send instead."""
    result = rules.apply(definitions, None, [start], now, uid, FIRST_PARTICIPANT)
    record = Record(revision=1, round=1, outcome=Outcome.DONE)
    store_hop(record, result, [])
    return record if record.hop else None, result


def answer_start(
    definitions: Definitions, record: Record, start: Start, sender: str | None, *, repeat: bool
) -> list[Envelope]:
    """The messages that set the run going. A repeated start sends them again. Raises `Conflict`."""
    assert record.hop and record.hop.entry.origin
    origin = record.hop.entry.origin
    if repeat:
        check_repeat(find_saga(definitions, origin), origin, start)
    reply = carrier(record.hop, origin.plan.steps[0].contract)
    watcher = (start.client, start.request) if start.client else None
    messages = with_hop(record.hop, [reply, *(record.onward or ())], watcher, sender)
    if start.client:
        messages.insert(0, Answer(client=start.client, request=start.request, existed=repeat or None))
        if repeat:  # An orchestrator may have taken the run over, and then only it can tell the client how it ends.
            messages.append(
                Query(saga=start.saga, id=start.id, client=start.client, request=start.request, wait=True, chained=True)
            )
    return messages
