"""Running a transactional handler, for one command or a batch, in one transaction with the inbox records."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.containment import Aborted, contained
from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core import inbox
from sagaflow.core.definition.context import BatchContext, Context, TxContext
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Decision, Ending, Record, Verdict
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.status import Outcome
from sagaflow.process.error_reports import log_exception
from sagaflow.store.database import Escaped, ReadOnly, Transaction
from sagaflow.store.faults import is_conflict
from sagaflow.worker import snapshots
from sagaflow.worker.exceptions import Unexpected, hider_for, interpret
from sagaflow.worker.execution import Execution
from sagaflow.worker.handlers import call_batch
from sagaflow.worker.record_writer import apply_together

Results: TypeAlias = dict[Execution, Ending | Decision]
Outcomes: TypeAlias = dict[Execution, tuple[Decision, Record]]

REPEATS_AFTER_CONFLICT = 10
"""A transaction that meets a serialization failure or a deadlock is repeated this often within one attempt."""
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.5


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
    repeats = 0
    while left := [one for one in executions if one not in results]:
        try:
            results |= await _transact(handler, left)
        except Unavailable:
            raise
        except Escaped as error:
            ending = Unexpected(Verdict.ESCAPED, code="escaped_transaction", message=str(error), error=error)
            results |= {one: replace(ending, hide=hider_for(handler, one.command)) for one in left}
        except Exception as raised:
            cause = raised.error if isinstance(raised, Aborted) else raised
            if is_conflict(cause) and repeats < REPEATS_AFTER_CONFLICT and not left[0].is_overdue:
                results |= await _overtaken(left)
                await asyncio.sleep(random.uniform(0, min(FIRST_PAUSE * 2**repeats, LONGEST_PAUSE)))
                repeats += 1
            elif len(left) > 1:
                raise
            else:
                results[left[0]] = interpret(handler, cause, left[0].command)
    return [results[one] for one in executions]


async def _overtaken(executions: list[Execution]) -> Results:
    """Those that have been settled, done or taken over elsewhere, which may be what the conflict was about."""
    are_ours = await asyncio.gather(*(one.renew() for one in executions))
    # An attempt that has lost its record does not count, whatever its ending.
    return {one: Ending(Verdict.RAISED) for one, is_ours in zip(executions, are_ours, strict=True) if not is_ours}


async def _already_done(executions: list[Execution]) -> Results:
    """Those whose earlier transaction committed, although its connection was lost."""
    results: Results = {}
    found = await executions[0].participant.records.read([one.writer.key for one in executions]) if executions else []
    for one, (record, _) in zip(executions, found, strict=True):
        if record.outcome is Outcome.DONE:
            one.writer.record, results[one] = record, inbox.replay(record, one.command)
    return results


async def _transact(handler: Handler, executions: list[Execution]) -> Results:
    """If some of a batch have been settled or done elsewhere, it rolls back and answers only for those."""
    async with _begin(handler, executions) as transaction:
        endings = dict(zip(executions, await _call(handler, executions, transaction), strict=True))
        transaction.check()
        done = {one: ending for one, ending in endings.items() if ending.verdict is Verdict.DONE}
        try:
            outcomes = await _commit_in_context(transaction, done) if done else {}
        except ReadOnly:
            outcomes = {}
        is_overtaken = outcomes and not transaction.committed
    for one, (_, record) in outcomes.items():
        one.writer.record = record
    return {**({} if is_overtaken else endings), **{one: decision for one, (decision, _) in outcomes.items()}}


@asynccontextmanager
async def _begin(handler: Handler, executions: list[Execution]) -> AsyncIterator[Transaction]:
    participant = executions[0].participant
    has_snapshot = participant.takes_snapshot(handler)
    busy = [snapshots.busy_number(participant, one.command) for one in executions] if has_snapshot else ()
    async with (
        participant.connections,
        participant.transactions.transaction(isolation=handler.isolation, busy=busy) as transaction,
    ):
        for one in executions:
            one.began_transaction, one.has_snapshot = True, has_snapshot
        try:
            yield transaction
        finally:
            for one in executions:
                one.has_snapshot = False


async def _commit_in_context(transaction: Transaction, done: dict[Execution, Ending]) -> Outcomes:
    """A session's flush and commit call the service's listeners, which belong to the handler's call."""
    first = next(iter(done))
    if first.participant.definition.db is None:
        return await _commit(transaction, done)
    assert first.variables is not None
    try:
        return await contained(partial(_commit, transaction, done), first.variables)
    except Aborted as aborted:
        if not isinstance(error := aborted.error, Exception):
            raise
    raise error


async def _commit(transaction: Transaction, done: dict[Execution, Ending]) -> Outcomes:
    """Write the records and commit. If some have been overtaken, return only those, and do not commit."""
    # The records are written after the handler, so an error that the handler swallowed surfaces here.
    records = transaction.inbox((first := next(iter(done))).participant.resources.namespace, may_commit=len(done) == 1)
    written = await apply_together(records, [(one.writer, one.finish_rule(ending)) for one, ending in done.items()])
    outcomes = dict(zip(done, written, strict=True))
    if overtaken := {one: (decision, record) for one, (decision, record) in outcomes.items() if not decision.record}:
        return overtaken
    try:
        if not transaction.committed:
            await transaction.commit()
    except Exception as error:
        if not transaction.committed:
            raise
        command, handler = first.command, first.participant.handler(first.command)
        about = {"saga": command.saga, "run_id": command.id, "step": command.step}
        hide = hider_for(handler, command) if handler else None
        log_exception(first.participant.resources.log, "an on_commit hook raised", error, hide=hide, **about)
    return outcomes


async def _call(handler: Handler, executions: list[Execution], transaction: Transaction) -> list[Ending]:
    first, participant, tx = executions[0], executions[0].participant, transaction.connection
    if handler.batch is None:
        ctx = first.context(TxContext)
        ctx.tx, ctx.executor = tx, transaction.executor
        return [await first.call(handler, ctx)]
    log = participant.resources.log.bind(step=handler.step.contract)
    batch = BatchContext(tx, participant.state, log, [one.context(Context) for one in executions])
    work = partial(call_batch, handler, [one.command for one in executions], batch, participant.middleware)
    return await first.call_for(executions, handler, work)
