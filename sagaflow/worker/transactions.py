"""Running a transactional handler, for one command or a batch, in one transaction with the inbox records."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import persist
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core import inbox
from sagaflow.core.definition.context import BatchContext, Context, TxContext
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Decision, Ending, Verdict
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.status import Outcome
from sagaflow.store.database import Escaped
from sagaflow.store.inbox import InboxStore
from sagaflow.worker.execution import ABANDON_AFTER, Job, observed, write_all
from sagaflow.worker.handlers import call_batch, raised


class Transactions:
    def __init__(self) -> None:
        self.tasks = Tasks()
        self._batchers: dict[str, Batcher[Job, Ending | Decision]] = {}

    async def run(self, job: Job, handler: Handler) -> Ending | Decision:
        """A decision if the outcome is now recorded. An ending if nothing of this command's was committed."""
        if handler.batch is None:
            return (await persist(partial(_run, handler, [job])))[0]
        if (contract := handler.step.contract) not in self._batchers:
            self._batchers[contract] = Batcher(self.tasks, partial(_run, handler), limit=handler.batch)
        return await self._batchers[contract].submit(job)


async def _run(handler: Handler, jobs: Sequence[Job]) -> list[Ending | Decision]:
    """For a batch, it raises if the fault could be any one command's."""
    results: dict[Job, Ending | Decision] = {}
    if repeats := [job for job in jobs if job.has_begun]:  # A connection that was lost may have been committing.
        for job, (record, _) in zip(repeats, await jobs[0].service.records.read([j.key for j in repeats]), strict=True):
            if record.outcome is Outcome.DONE:
                job.record, results[job] = record, inbox.answer(record, job.command)
    while left := [job for job in jobs if job not in results]:
        try:
            results |= await _transact(handler, left)
        except Exception as error:
            if isinstance(error, Unavailable) or (len(left) > 1 and not isinstance(error, Escaped)):
                raise
            for job in left:
                escaped = Ending(Verdict.ESCAPED, code="escaped_transaction", message=str(error))
                results[job] = escaped if isinstance(error, Escaped) else raised(error, job.context(Context))
    return [results[job] for job in jobs]


async def _transact(handler: Handler, jobs: list[Job]) -> dict[Job, Ending | Decision]:
    """If some of a batch have been settled or done elsewhere, it rolls back and answers only for those."""
    resources = jobs[0].service.resources
    async with (jobs[0].service.participant.db or resources.database).transaction() as transaction:
        for job in jobs:
            job.has_begun = True
        endings = dict(zip(jobs, await _call(handler, jobs, transaction.connection), strict=True))
        transaction.check()
        done = [(job, job.finishing(ending)) for job, ending in endings.items() if ending.verdict is Verdict.DONE]
        # The records are written after the handler, so an error that the handler swallowed surfaces here.
        session = transaction.closing() if len(done) == 1 else transaction
        written = await write_all(InboxStore(session, resources.namespace), done)
        outcomes = {job: outcome for (job, _), outcome in zip(done, written, strict=True)}
        if fenced := {job: outcome for job, outcome in outcomes.items() if not outcome[0].record}:
            outcomes, endings = fenced, {}
        elif done and not transaction.committed:
            await transaction.commit()
    for job, (_, record) in outcomes.items():
        job.record = record
    return {**endings, **{job: decision for job, (decision, _) in outcomes.items()}}


async def _call(handler: Handler, jobs: list[Job], tx: Any) -> list[Ending]:
    first = jobs[0]
    if handler.batch is None:
        ctx = first.context(TxContext)
        ctx.tx = tx
        return [await first.call(handler, ctx)]
    log = first.service.resources.log.bind(step=handler.step.contract)
    batch = BatchContext(tx, first.service.state, log, [job.context(Context) for job in jobs])
    async with asyncio.timeout(first.command.deadline + ABANDON_AFTER):
        return await observed(
            handler, jobs, partial(call_batch, handler, [job.command for job in jobs], batch, first.service.middleware)
        )
