"""Running a transactional handler, for one command or a batch, in one transaction with the inbox records."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core import inbox
from sagaflow.core.definition.context import BatchContext, Context, TxContext
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Decision, Ending, Verdict, leases
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.status import Outcome
from sagaflow.store.database import Escaped
from sagaflow.worker.execution import Execution, observed
from sagaflow.worker.handlers import call_batch, raised
from sagaflow.worker.record_writer import apply_together


class Transactions:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._batchers: dict[str, Batcher[Execution, Ending | Decision]] = {}

    async def run(self, execution: Execution, handler: Handler) -> Ending | Decision:
        """Return a decision if the outcome is now recorded, or an ending if nothing of this command was committed."""
        if handler.batch is None:
            return (await retry_while_unavailable(partial(_run, handler, [execution])))[0]
        if (contract := handler.step.contract) not in self._batchers:
            self._batchers[contract] = Batcher(self._tasks, partial(_run, handler), limit=handler.batch)
        return await self._batchers[contract].submit(execution)


async def _run(handler: Handler, executions: Sequence[Execution]) -> list[Ending | Decision]:
    """For a batch, it raises an error that any one of the commands may have caused. The batcher then splits it."""
    results = await _already_done([one for one in executions if one.began_transaction])
    while left := [one for one in executions if one not in results]:
        try:
            results |= await _transact(handler, left)
        except Escaped as error:
            results |= dict.fromkeys(left, Ending(Verdict.ESCAPED, code="escaped_transaction", message=str(error)))
        except Exception as error:
            if isinstance(error, Unavailable) or len(left) > 1:
                raise
            results[left[0]] = raised(error, left[0].context(Context))
    return [results[one] for one in executions]


async def _already_done(executions: list[Execution]) -> dict[Execution, Ending | Decision]:
    """Those whose earlier transaction committed, although its connection was lost."""
    results: dict[Execution, Ending | Decision] = {}
    found = await executions[0].participant.records.read([one.writer.key for one in executions]) if executions else []
    for one, (record, _) in zip(executions, found, strict=True):
        if record.outcome is Outcome.DONE:
            one.writer.record, results[one] = record, inbox.replay(record, one.command)
    return results


async def _transact(handler: Handler, executions: list[Execution]) -> dict[Execution, Ending | Decision]:
    """If some of a batch have been settled or done elsewhere, it rolls back and answers only for those."""
    participant = executions[0].participant
    resources = participant.resources
    async with (participant.definition.db or resources.database).transaction() as transaction:
        for one in executions:
            one.began_transaction = True
        endings = dict(zip(executions, await _call(handler, executions, transaction.connection), strict=True))
        transaction.check()
        done = [one for one, ending in endings.items() if ending.verdict is Verdict.DONE]
        # The records are written after the handler, so an error that the handler swallowed surfaces here.
        records = transaction.inbox(resources.namespace, may_commit=len(done) == 1)
        written = await apply_together(records, [(one.writer, one.finish_rule(endings[one])) for one in done])
        outcomes = dict(zip(done, written, strict=True))
        if overtaken := {
            one: (decision, record) for one, (decision, record) in outcomes.items() if not decision.record
        }:
            outcomes, endings = overtaken, {}
        elif done and not transaction.committed:
            await transaction.commit()
    for one, (_, record) in outcomes.items():
        one.writer.record = record
    return {**endings, **{one: decision for one, (decision, _) in outcomes.items()}}


async def _call(handler: Handler, executions: list[Execution], tx: Any) -> list[Ending]:
    first, participant = executions[0], executions[0].participant
    if handler.batch is None:
        ctx = first.context(TxContext)
        ctx.tx = tx
        return [await first.call(handler, ctx)]
    log = participant.resources.log.bind(step=handler.step.contract)
    batch = BatchContext(tx, participant.state, log, [one.context(Context) for one in executions])
    work = partial(call_batch, handler, [one.command for one in executions], batch, participant.middleware)
    async with asyncio.timeout(first.command.deadline + leases.ABANDON_AFTER):
        return await observed(handler, executions, work)
