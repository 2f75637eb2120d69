"""One command's way through the inbox: decide, claim, call the handler, and record the outcome."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias, TypeVar

from sagaflow.concurrency.containment import Aborted, contained
from sagaflow.core import inbox
from sagaflow.core.definition.context import Context
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Claim, Decision, Ending, Purpose, Record, Verdict, leases
from sagaflow.core.protocol.limits import MAX_SECONDS
from sagaflow.core.protocol.messages import Command
from sagaflow.process import tracing
from sagaflow.process.error_reports import fresh_context, log_exception
from sagaflow.store.faults import is_conflict
from sagaflow.store.inbox import Write
from sagaflow.worker import snapshots
from sagaflow.worker.exceptions import Unexpected, interpret
from sagaflow.worker.handlers import call
from sagaflow.worker.participant import RunningParticipant
from sagaflow.worker.record_writer import LocalRoute, RecordWriter, Rule

C = TypeVar("C", bound=Context[Any])
Transact: TypeAlias = Callable[["Execution", Handler], Awaitable[Ending | Decision]]
Work: TypeAlias = Callable[[], Awaitable[list[Ending]]]

RENEWALS_PER_LEASE = 4
SAY_BEGUN_AFTER = 1 / 4
"""After this share of its deadline, a handler's run is told that it is no longer waiting in the queue."""


class Execution:
    claim: Claim
    """Set once an attempt has begun."""

    def __init__(
        self, participant: RunningParticipant, command: Command, *, woken: bool, local: LocalRoute | None = None
    ) -> None:
        self.participant = participant
        self.command = command
        self.woken = woken
        self.writer = RecordWriter(participant, command, is_delivered=not woken, local=local)
        self.local = local
        """Set if it came from the orchestrator in this process."""
        self._claimed: Decision | None = None
        self.took: float | None = None
        """How long the handler ran."""
        self.began_transaction = False
        """If so, that transaction may have committed, even though its connection was lost."""
        self.has_snapshot = False
        """Its transaction could not write a record that had changed meanwhile, so the lease is not being renewed."""
        self.variables: contextvars.Context | None = None
        """The context variables of the handler's last call."""
        self._clock = participant.resources.clock
        self._task: asyncio.Task[Any] | None = None
        self._batch: Sequence[Execution] = ()
        self._heartbeat_at = self._heartbeat_sent_at = self._renewed_at = 0.0
        self._unannounced_since: float | None = None
        """When the attempt began, until its run has been told of it."""
        self._is_attempting = self._is_abandoned = self._is_keeping_alive = False

    @property
    def has_stored_lease(self) -> bool:
        """Whether the database holds the command under a live lease, and so would bring it back if this worker died."""
        record = self.writer.record
        return record.revision > 0 and record.has_live_lease(self._clock())

    @property
    def is_claimed(self) -> bool:
        return self._claimed is not None

    def propose_claim(self) -> Write:
        """The claim of a new command whose handler is not transactional. Call `run` only if it has been committed."""
        self._claimed, write = self.writer.propose(partial(self._decide, next(self.participant.tokens), False))
        return write

    async def run(self, transact: Transact, *, redelivered: bool) -> Decision:
        """Return the last decision, whose record is committed and whose messages are still to be published."""
        if (decision := self._claimed) and decision.record:
            self.writer.record = decision.record
            self.writer.notify()
        else:
            decision = await self._claim(redelivered=redelivered)
        while decision.claim:  # A second claim is for `reconcile`.
            decision = await self._attempt(decision.claim, transact)
        return decision

    async def _claim(self, *, redelivered: bool) -> Decision:
        handler, writer = self.participant.handler(self.command), self.writer
        decide = partial(self._decide, next(self.participant.tokens), handler is None or handler.transactional)
        # A transaction is safe with no stored claim, so a first try keeps its claim in memory and saves a write. On
        # redelivery, write the claim first, so that crashes are counted.
        is_first_try = handler and handler.transactional and not writer.record.revision and not redelivered
        decision = decide(writer.record, self._clock()) if is_first_try else Decision()
        if decision.claim and decision.record:
            writer.record = decision.record
            return decision
        return await writer.apply(decide)

    def _decide(self, token: str, transactional: bool, record: Record, now: float) -> Decision:
        participant, command, pruned_before = self.participant, self.command, self.writer.pruned_before
        if command.hold:
            return participant.choreographer.hold(record, command, pruned_before)
        is_copy = record.round == command.round and record.has_live_lease(now) and not record.answers(command)
        if is_copy and snapshots.waits_for_original(participant, command):
            raise snapshots.Busy
        return inbox.decide(
            record,
            command,
            now,
            token=token,
            transactional=transactional,
            can_reconcile=participant.reconciler(command) is not None,
            pruned_before=pruned_before,
            why_defer=participant.choreographer.why_defer,
        )

    async def _attempt(self, claim: Claim, transact: Transact) -> Decision:
        participant, command = self.participant, claim.command
        handler = (participant.reconciler if claim.purpose is Purpose.RECONCILE else participant.handler)(command)
        self.command = self.writer.command = command
        self.claim, self._is_attempting = claim, True
        self._heartbeat_at = self._heartbeat_sent_at = self._renewed_at = self._clock()
        self._unannounced_since = None if command.event or command.settle else self._renewed_at
        try:
            if handler is None:
                lacks = "action" if command.direction == "do" else "compensation"
                message = f'Step "{command.contract}" has no {lacks}. Deploy one, then retry.'
                ending: Ending | Decision = Ending(Verdict.BAD_INPUT, code=f"no_{lacks}", message=message)
            elif handler.transactional:
                ending = await transact(self, handler)
            else:
                ending = await self.call(handler, self.context(Context))
            if isinstance(ending, Unexpected):
                self._report(ending)
            return ending if isinstance(ending, Decision) else await self.writer.apply(self.finish_rule(ending))
        finally:
            self._is_attempting = False

    def _report(self, ending: Unexpected) -> None:
        """This runs in the handler's context, so that the report has what the handler bound in structlog or Sentry."""
        ctx, log = self.context(Context), self.participant.resources.log
        fields = {"saga": ctx.saga, "run_id": ctx.run_id, "step": ctx.step, "attempt": ctx.attempt}
        variables = self.variables or fresh_context()
        variables.run(log_exception, log, "handler raised", ending.error, hide=ending.hide, **fields)

    def finish_rule(self, ending: Ending) -> Rule:
        claim = self.claim
        return lambda record, now: inbox.finish(record, claim, ending, now)

    def context(self, kind: type[C]) -> C:
        participant, claim = self.participant, self.claim
        attempt = max(self.writer.record.attempts + (claim.purpose is Purpose.RUN), 1)
        state, log, names = participant.state, participant.resources.log, participant.event_names
        return kind(claim.command, claim.failed_round, attempt, state, log, self._heartbeat, self._clock, names)

    async def call(self, handler: Handler, ctx: Context[Any]) -> Ending:
        participant = self.participant

        async def work() -> list[Ending]:
            return [await call(handler, self.command, ctx, participant.threads, participant.middleware)]

        (ending,) = await self.call_for([self], handler, work)
        return ending

    async def call_for(self, batch: Sequence["Execution"], handler: Handler, work: Work) -> list[Ending]:
        """Make one call of a handler for this command and the rest of its batch.

        Raises `Aborted` for an error that calls for another transaction: a conflict, or any error in a larger batch.
        """

        async def interpreted() -> list[Ending]:
            try:
                return await self._until_abandoned(batch, work)
            except Aborted as aborted:
                if len(batch) > 1 or (handler.transactional and is_conflict(aborted.error)):
                    raise
                return [interpret(handler, aborted.error, self.command)]

        return await _observed(handler, batch, interpreted)

    async def _until_abandoned(self, batch: Sequence["Execution"], work: Work) -> list[Ending]:
        task, variables = asyncio.current_task(), fresh_context()
        assert task
        self._task, self._batch = task, batch
        for one in batch:
            one.variables = variables
        try:
            return await contained(work, variables)
        except asyncio.CancelledError:
            if not self._is_abandoned or task.cancelling() > 1:
                raise
            raise Aborted(TimeoutError(f"the handler was {leases.ABANDON_AFTER:g} s past its deadline")) from None
        finally:
            if self._is_abandoned:
                task.uncancel()
            self._task, self._batch, self._is_abandoned = None, (), False

    # While the handler runs

    def _heartbeat(self) -> None:
        self._heartbeat_at = self._clock()

    def needs_keeping_alive(self, now: float) -> bool:
        is_due = now >= self._renewed_at + min(leases.LEASE / RENEWALS_PER_LEASE, self.command.deadline)
        has_news = self._has_heartbeat_to_send(now) or self._running_unannounced(now)
        return self._is_attempting and not self._is_keeping_alive and (is_due or bool(has_news))

    def _running_unannounced(self, now: float) -> float | None:
        """How long the attempt has been running, if it is time to tell its run."""
        since = self._unannounced_since
        return now - since if since is not None and now - since >= SAY_BEGUN_AFTER * self.command.deadline else None

    def _has_heartbeat_to_send(self, now: float) -> bool:
        sent_at = self._heartbeat_sent_at
        return self._heartbeat_at > sent_at and now >= sent_at + min(self.command.deadline / 4, 5)

    def _lateness(self) -> float:
        return self._clock() - self._heartbeat_at - self.command.deadline

    @property
    def is_overdue(self) -> bool:
        # No run waits on an event, so nobody would send it again. Its lease lasts as long as its handler.
        return self._lateness() >= 0 and not self.command.event

    async def keep_alive(self) -> None:
        """Pass on the handler's heartbeat, renew its lease, and cancel it if it is long past its deadline."""
        if not self._is_attempting or self._is_keeping_alive:
            return
        command, now = self.command, self._clock()
        if self._has_heartbeat_to_send(now):
            self._heartbeat_sent_at = now
            if not command.event:
                self._say_alive()
        elif running_for := self._running_unannounced(now):
            self._say_alive(min(running_for, MAX_SECONDS))
        is_hung = all(one._lateness() > leases.ABANDON_AFTER for one in self._batch)
        if self._task and is_hung and not self._is_abandoned:
            self._is_abandoned = True
            self._task.cancel()
        self._renewed_at = now
        if not self.has_snapshot:
            await self.renew()

    def _say_alive(self, running_for: float | None = None) -> None:
        reply = inbox.reply_from(Record(round=self.command.round), self.command)
        reply.running_for, self._unannounced_since = running_for, None
        self.participant.publisher.try_send([reply])

    async def renew(self) -> bool:
        """Return whether the record is still this attempt's to finish."""
        claim, overdue, self._is_keeping_alive = self.claim, self.is_overdue, True
        try:
            await self.writer.apply(lambda record, now: inbox.renew(record, claim, now, overdue=overdue))
        finally:
            self._is_keeping_alive = False
        return self.writer.record.claim == claim.token and not self.writer.record.outcome


async def _observed(handler: Handler, executions: Sequence[Execution], work: Work) -> list[Ending]:
    """Time a call of a handler, count it and trace it, for each command that it is given."""
    began = time.monotonic()
    if not tracing.is_on():
        endings = await work()
    else:
        with ExitStack() as stack:
            spans = [
                stack.enter_context(tracing.handling(handler.role, one.command, one.writer.record.attempts + 1))
                for one in executions
            ]
            endings = await work()
            for span, ending in zip(spans, endings, strict=True):
                if ending.verdict is not Verdict.DONE:
                    tracing.fail(span, ending.message or "")
    took, observer = (time.monotonic() - began) / len(executions), executions[0].participant.resources.observer
    for execution, ending in zip(executions, endings, strict=True):
        execution.took = took
        observer.handler_ended(handler.step.contract, handler.role, ending.verdict.name, took)
    return endings
