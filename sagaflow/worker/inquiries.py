"""Telling an orchestrator whose database may have gone back in time what this participant has done lately."""

from functools import partial

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.inbox import Record, reply_from
from sagaflow.core.protocol.evidence import Evidence, Findings, Inquiry
from sagaflow.core.protocol.limits import CLOCK_TOLERANCE
from sagaflow.core.protocol.messages import Command, Envelope, key_of
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.process.environment import Resources
from sagaflow.transport.publisher import Publisher, all_confirmed
from sagaflow.worker.choreography import Choreographer

PAGE = 500
PAGE_BYTES = 4 << 20
LONGEST_COMMIT = 120.0
"""Records are indexed by when their command was made, and an orchestrator commits a command within this long."""


async def answer(command: Command, inquiry: Inquiry, resources: Resources, publisher: Publisher) -> bool:
    """The fence comes first, so that no command of an earlier era can begin after its record would have been listed."""
    store = resources.database.inbox(resources.namespace)
    if inquiry.after is None and command.era:
        await retry_while_unavailable(partial(store.fence, command.saga, command.era))
    # If this database's clock is behind the orchestrator's, so are the times of its records.
    written_since = inquiry.since - CLOCK_TOLERANCE - max(command.sent_at - resources.clock(), 0)
    window = (inquiry.since - LONGEST_COMMIT, written_since)
    page = await retry_while_unavailable(
        partial(store.recent, command.contract, *window, inquiry.after, PAGE, PAGE_BYTES)
    )
    ours = {key: record for key, record in page.records.items() if record.saga == command.saga}
    evidence = dict.fromkeys(one for key, record in ours.items() for one in evidence_in(key, record))
    reply = reply_from(Record(round=1, outcome=Outcome.BLOCKED), command)
    is_incomplete = any(
        record.saga is None and record.outcome is not Outcome.BLOCKED for record in page.records.values()
    )
    ((_, pruned_before),) = await retry_while_unavailable(partial(store.read, [key_of(command)]))
    reply.findings = Findings(list(evidence), inquiry.after, page.next, is_incomplete or inquiry.since < pruned_before)
    messages: list[Envelope] = [*Choreographer.hops_in(ours.values(), command.contract), reply]
    await all_confirmed(publisher.try_send(messages))  # If it is lost, the orchestrator asks again.
    return True


def evidence_in(key: str, record: Record) -> list[Evidence]:
    """The call, and those of the runs above it. A choreography's hops speak for themselves."""
    parked = record.parked
    if record.hop or (parked and parked.hop) or not (record.saga and record.run_id):
        return []
    uid, _, rest = key.partition("/")
    step, _, direction = rest.rpartition("/")
    round = max(record.round, parked.round if parked else 0)
    outcome = record.outcome if round == record.round or record.is_sealed else None
    call = Evidence(record.saga, record.run_id, uid, step, Direction(direction), round, record.failed_round, outcome)
    return [*(record.callers or ()), call]
