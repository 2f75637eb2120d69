"""A participant's part in a choreography: it applies the engine's rules to its own outcome, and stores the result.

That result, the hop, is written with the outcome. A replay sends exactly that hop. It never applies the rules again,
because by then they might decide otherwise.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sagaflow.core import inbox
from sagaflow.core.definition.app import Definitions, find_saga
from sagaflow.core.engine import rules
from sagaflow.core.engine.rules import TransitionResult
from sagaflow.core.engine.transition import CodeError
from sagaflow.core.inbox import Decision, Record
from sagaflow.core.protocol.limits import MAX_MESSAGE
from sagaflow.core.protocol.messages import Answer, Command, Envelope, Event, Reply
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import Entry, Hop, Note, restore
from sagaflow.core.protocol.status import AT_REST, FINAL, Direction, Outcome
from sagaflow.core.protocol.structs import to_json

MAX_HOP = MAX_MESSAGE // 2


def missing_version(definitions: Definitions, command: Command) -> str | None:
    """Why this process cannot make the next hop of the command's run, if it cannot."""
    origin = command.hop.entry.origin if command.hop else None
    if origin is None or find_saga(definitions, origin):
        return None
    return (
        f'the worker for "{command.contract}" lacks version {origin.version} of saga "{origin.saga}". '
        "List it in that service's App(sagas=[...]) and deploy"
    )


def hold(record: Record, command: Command, pruned_before: float) -> Decision:
    """The inbox's rule for a `hold`, which says that the orchestrator has stopped the run: store no hop for it."""
    if record.outcome:
        return inbox.replay(record, command)
    if record.held or record.may_be_pruned(command, pruned_before):
        return Decision()
    return Decision(replace(record, held=True))


def add_hop(
    definitions: Definitions, before: Record, decision: Decision, now: float
) -> tuple[Decision, Sequence[CodeError]]:
    """Add the next hop to a record that is about to be closed for a participant's command.

    If the orchestrator has asked meanwhile, its command is the one that is parked. That has no hop, so none is made.
    """
    record, reply = decision.record, decision.reply
    if not (record and reply and record.outcome and record.parked and (hop := record.parked.hop)):
        return decision, ()
    if before.outcome or record.held:
        return decision, ()
    result = rules.apply(definitions, restore(hop.head, 1, [hop.entry]), [reply], now, "")
    store_hop(record, result, hop.entry.notes)
    return replace(inbox.replay(record, record.parked), record=record), result.errors


def store_hop(record: Record, result: TransitionResult, earlier_notes: list[Note]) -> None:
    """Put the moved run and its messages in the record. A run too large to send gets no hop, and is taken over."""
    run = result.run
    if run is None or result.entry is None or run.head.check_at is not None:
        return
    entry = Entry(run.origin, dict(run.inputs), list(run.calls.values()), earlier_notes + result.entry.notes)
    entry.metas, run.head.hops = dict(run.metas) or None, len(entry.notes)
    results = [(call.result, call.result_meta) for call in entry.calls]
    data = [run.origin.input, run.origin.input_meta, run.origin.sent_input, entry.inputs, entry.metas, results]
    if not earlier_notes or len(to_json(data)) <= MAX_HOP:
        record.hop = Hop(run.head, entry)
        record.onward = [*(record.onward or ()), *(m for m in result.messages if isinstance(m, Command | Event))]


def carrier(hop: Hop, contract: str) -> Reply:
    """A reply that says nothing of its step. It only carries the hop to the orchestrator."""
    origin = hop.entry.origin
    assert origin
    return Reply(
        saga=origin.saga,
        id=origin.id,
        uid=origin.uid,
        contract=contract,
        step=next(step.name for step in origin.plan.steps if step.contract == contract),
        direction=Direction.DO,
        round=1,
        outcome=Outcome.SKIPPED,
        hop=hop,
        chained=True,
    )


def with_hop(hop: Hop, messages: list[Envelope], watcher: tuple[str, str] | None, sender: str | None) -> list[Envelope]:
    """The messages of an outcome that has a hop: the next command carries it, and a run at rest answers its starter."""
    messages = [replace(m, hop=hop, watcher=watcher, sender=sender) if isinstance(m, Command) else m for m in messages]
    if hop.head.status in AT_REST:
        # The hop names the first starter. A later one is told only of an ending, since a stop may be over by now.
        watchers = {*hop.head.watchers, *([watcher] if watcher and hop.head.status in FINAL else ())}
        run = report(restore(hop.head, 1, [hop.entry]))
        messages += [Answer(client=client, request=request, run=run) for client, request in sorted(watchers)]
    return messages
