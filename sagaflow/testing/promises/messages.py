"""The promises about single commands and replies, which are checked as each is published or taken on."""

from collections.abc import Iterator

from sagaflow.core.inbox import Record
from sagaflow.core.protocol.keys import record_key
from sagaflow.core.protocol.messages import Command, Reply
from sagaflow.core.protocol.status import Outcome
from sagaflow.testing.promises.truth import DO, UNDO, Truth

_NOT_RECORDED = (Outcome.ALIVE, Outcome.RETRYING, Outcome.SKIPPED, Outcome.FORGOTTEN)


def claim_is_of_an_open_round(record: Record) -> Iterator[str]:
    if (command := record.parked) and record.lease_until and (record.outcome or command.round < record.round):
        yield f"a worker took on round {command.round} of {command.step}, which was over"


def reply_is_committed(reply: Reply, truth: Truth) -> Iterator[str]:
    if reply.outcome in _NOT_RECORDED:
        return
    history, key = truth.history, record_key(reply.uid, reply.step, reply.direction)
    effects = history.ledger.effects_for.get((reply.id, reply.step, reply.direction), ())
    is_in_transaction = reply.outcome is Outcome.DONE and any(call.transactional for call in effects)
    if not is_in_transaction and (key, reply.round, reply.outcome) not in history.closed_rounds:
        yield f'{reply.step} replied "{reply.outcome}", which its inbox had not committed'


def compensation_has_the_result(command: Command, truth: Truth) -> Iterator[str]:
    if command.direction is UNDO:
        done = [run for run in truth.accounts(command.id) if run.is_done(command.step)]
        if not any(run.calls[command.step, DO].result == command.result for run in done):
            yield f"the compensation of {command.step} was sent without the result that its action is recorded with"
