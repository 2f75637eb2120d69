"""A participant's part in a choreography: it applies the run's rules to its own outcome, and stores the result.

That result, the hop, is written with the outcome. A replay sends exactly that hop, and never applies the rules
again, since they might by then decide otherwise.
"""

from dataclasses import replace

from pydantic_core import to_json

from sagaflow.core import inbox
from sagaflow.core.engine import rules
from sagaflow.core.engine.rules import Definitions, TransitionResult
from sagaflow.core.engine.starts import check_repeat, origin_for
from sagaflow.core.inbox import Decision, Record
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.core.protocol.messages import Answer, Command, Envelope, Event, Query, Reply, Start
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import Entry, Hop, Note, restore
from sagaflow.core.protocol.status import AT_REST, FINAL, Direction, Outcome

MAX_HOP = MAX_MESSAGE // 2


def lacking(definitions: Definitions, command: Command) -> str | None:
    """Why this process cannot move the command's run on, if it cannot."""
    origin = command.hop.entry.origin if command.hop else None
    if origin is None or origin.version in definitions.get(origin.saga, {}):
        return None
    return (
        f'the worker for "{command.contract}" lacks version {origin.version} of saga "{origin.saga}". '
        "List it in that service's App(sagas=[...]) and deploy"
    )


def extend(definitions: Definitions, before: Record, decision: Decision, now: float) -> Decision:
    """Add the next hop to a record that a chain's own command is about to close.

    If the orchestrator has asked meanwhile, its command is the one that is parked, and the chain ends here.
    """
    record, reply = decision.record, decision.reply
    if not (record and reply and record.parked and record.outcome) or before.outcome or record.held:
        return decision
    if (hop := record.parked.hop) is None:
        return decision
    moved = rules.apply(definitions, restore(hop.head, 1, [hop.entry]), [reply], now, "")
    _store(record, moved, hop.entry.notes)
    return replace(inbox.answer(record, record.parked), record=record)


def _store(record: Record, moved: TransitionResult, notes: list[Note]) -> None:
    """With no hop, an orchestrator takes the run over. That is the way on for one that is too large to travel."""
    run = moved.run
    if run is None or moved.entry is None or run.head.check_at is not None:
        return
    hop = Hop(run.head, Entry(run.origin, run.inputs, list(run.calls.values()), notes + moved.entry.notes))
    run.head.hops = len(hop.entry.notes)
    data = [run.origin.input, run.origin.sent_input, run.inputs, [call.result for call in hop.entry.calls]]
    if not notes or len(to_json(data)) <= MAX_HOP:
        record.hop = hop
        record.onward = [*(record.onward or ()), *(m for m in moved.messages if isinstance(m, Command | Event))]


def outgoing(decision: Decision, watcher: tuple[str, str] | None, sender: str | None) -> list[Envelope]:
    """Everything to publish for a decision: the reply, events, the next command, and word to the starter."""
    if (reply := decision.reply) is None:
        return []
    hop, messages = reply.hop, list[Envelope]([reply])
    for message in decision.onward:
        messages.append(
            replace(message, hop=hop, watcher=watcher, sender=sender) if isinstance(message, Command) else message
        )
    if hop and hop.head.status in AT_REST:
        # The first starter is named in the hop, since a replay that an orchestrator sets off has no watcher.
        # A stop may have been dealt with since, so nobody else hears of it from here.
        watchers = {*hop.head.watchers, *([watcher] if watcher and hop.head.status in FINAL else ())}
        run = report(restore(hop.head, 1, [hop.entry]))
        messages += [Answer(client=client, request=request, run=run) for client, request in sorted(watchers)]
    return messages


def first_participant(definitions: Definitions, saga: str) -> str | None:
    """The one that records the starts of the saga's newest choreographed version.

    It is one for all versions, because a repeated start must meet the same inbox.
    """
    chains = [found.plan for _, found in sorted(definitions[saga].items()) if found.plan.choreographed]
    return chains[-1].steps[0].contract.partition(".")[0] if chains else None


def needs_first_participant(definitions: Definitions, start: Start) -> bool:
    """Whether an orchestrator that finds this among a choreography's starts can only put it back."""
    try:
        plan = origin_for(definitions[start.saga], start, 0, "").plan
    except InvalidInput:
        return False
    return bool(plan.choreographed) or not plan.steps


def start_key(namespace: str, id: str) -> str:
    return f"start/{namespace}/{id}"


def record_start(
    definitions: Definitions, start: Start, now: float, uid: str
) -> tuple[Record | None, TransitionResult]:
    """The first participant's record of a new run. Without one, the transition says what to send instead."""
    moved = rules.apply(definitions, None, [start], now, uid, chained=True)
    record = Record(revision=1, round=1, outcome=Outcome.DONE)
    _store(record, moved, [])
    return record if record.hop else None, moved


def answer_start(
    definitions: Definitions, record: Record, start: Start, sender: str | None, *, repeat: bool
) -> list[Envelope]:
    """Set the chain going, or going again. Raises `Conflict`."""
    assert record.hop and record.hop.entry.origin
    origin = record.hop.entry.origin
    if repeat:
        check_repeat(definitions.get(origin.saga, {}).get(origin.version), origin, start)
    first = origin.plan.steps[0]
    reply = Reply(
        saga=origin.saga,
        id=origin.id,
        uid=origin.uid,
        contract=first.contract,
        step=first.name,
        direction=Direction.DO,
        round=1,
        outcome=Outcome.SKIPPED,  # It says nothing of the step: it only carries the hop.
        hop=record.hop,
        chained=True,
    )
    watcher = (start.client, start.request) if start.client else None
    messages = outgoing(Decision(reply=reply, onward=record.onward or ()), watcher, sender)
    if start.client:
        messages.insert(0, Answer(client=start.client, request=start.request, existed=repeat or None))
        if repeat:  # The chain may have ended in a takeover.
            messages.append(
                Query(saga=start.saga, id=start.id, client=start.client, request=start.request, wait=True, chained=True)
            )
    return messages
