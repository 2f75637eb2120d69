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
from sagaflow.core.inbox import Decision, Ending, Verdict
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.status import Outcome
from sagaflow.store.database import Escaped
from sagaflow.store.inbox import InboxStore
from sagaflow.worker.execution import ABANDON_AFTER, Execution, observed, write_all
from sagaflow.worker.handlers import call_batch, raised


class Transactions:
    def __init__(self) -> None:
        self.tasks = Tasks()
        self._batchers: dict[str, Batcher[Execution, Ending | Decision]] = {}

    async def run(self, execution: Execution, handler: Handler) -> Ending | Decision:
        """A decision if the outcome is now recorded. An ending if nothing of this command's was committed."""
        if handler.batch is None:
            return (await retry_while_unavailable(partial(_run, handler, [execution])))[0]
        if (contract := handler.step.contract) not in self._batchers:
            self._batchers[contract] = Batcher(self.tasks, partial(_run, handler), limit=handler.batch)
        return await self._batchers[contract].submit(execution)


async def _run(handler: Handler, executions: Sequence[Execution]) -> list[Ending | Decision]:
    """For a batch, it raises if the fault could be any one command's."""
    results: dict[Execution, Ending | Decision] = {}
    if repeats := [
        execution for execution in executions if execution.has_begun
    ]:  # A connection that was lost may have been committing.
        for execution, (record, _) in zip(
            repeats, await executions[0].service.records.read([j.key for j in repeats]), strict=True
        ):
            if record.outcome is Outcome.DONE:
                execution.record, results[execution] = record, inbox.answer(record, execution.command)
    while left := [execution for execution in executions if execution not in results]:
        try:
            results |= await _transact(handler, left)
        except Exception as error:
            if isinstance(error, Unavailable) or (len(left) > 1 and not isinstance(error, Escaped)):
                raise
            for execution in left:
                escaped = Ending(Verdict.ESCAPED, code="escaped_transaction", message=str(error))
                results[execution] = (
                    escaped if isinstance(error, Escaped) else raised(error, execution.context(Context))
                )
    return [results[execution] for execution in executions]


async def _transact(handler: Handler, executions: list[Execution]) -> dict[Execution, Ending | Decision]:
    """If some of a batch have been settled or done elsewhere, it rolls back and answers only for those."""
    resources = executions[0].service.resources
    async with (executions[0].service.participant.db or resources.database).transaction() as transaction:
        for execution in executions:
            execution.has_begun = True
        endings = dict(zip(executions, await _call(handler, executions, transaction.connection), strict=True))
        transaction.check()
        done = [
            (execution, execution.finishing(ending))
            for execution, ending in endings.items()
            if ending.verdict is Verdict.DONE
        ]
        # The records are written after the handler, so an error that the handler swallowed surfaces here.
        session = transaction.closing() if len(done) == 1 else transaction
        written = await write_all(InboxStore(session, resources.namespace), done)
        outcomes = {execution: outcome for (execution, _), outcome in zip(done, written, strict=True)}
        if fenced := {execution: outcome for execution, outcome in outcomes.items() if not outcome[0].record}:
            outcomes, endings = fenced, {}
        elif done and not transaction.committed:
            await transaction.commit()
    for execution, (_, record) in outcomes.items():
        execution.record = record
    return {**endings, **{execution: decision for execution, (decision, _) in outcomes.items()}}


async def _call(handler: Handler, executions: list[Execution], tx: Any) -> list[Ending]:
    first = executions[0]
    if handler.batch is None:
        ctx = first.context(TxContext)
        ctx.tx = tx
        return [await first.call(handler, ctx)]
    log = first.service.resources.log.bind(step=handler.step.contract)
    batch = BatchContext(tx, first.service.state, log, [execution.context(Context) for execution in executions])
    async with asyncio.timeout(first.command.deadline + ABANDON_AFTER):
        return await observed(
            handler,
            executions,
            partial(
                call_batch, handler, [execution.command for execution in executions], batch, first.service.middleware
            ),
        )
