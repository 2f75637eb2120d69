"""One command's passage through the inbox: decide, claim, call the handler, record the outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias, TypeVar

from sagaflow.core import inbox
from sagaflow.core.choreography import hops
from sagaflow.core.definition.context import Context
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Claim, Decision, Ending, Record, Verdict
from sagaflow.core.protocol.messages import Command, key_of
from sagaflow.core.protocol.status import Outcome
from sagaflow.process import tracing
from sagaflow.store.inbox import Write
from sagaflow.worker.handlers import call, raised
from sagaflow.worker.participant import Records, RunningParticipant

C = TypeVar("C", bound=Context[Any])
Rule: TypeAlias = Callable[[Record, float], Decision]
Transact: TypeAlias = Callable[["Execution", Handler], Awaitable[Ending | Decision]]

RENEW_EVERY = inbox.LEASE / 4
ABANDON_AFTER = 300.0
"""A handler that is this far past its deadline is cancelled, so that hung calls cannot fill every slot."""


class Execution:
    claim: Claim

    def __init__(
        self, service: RunningParticipant, command: Command, found: tuple[Record, float], *, woken: bool
    ) -> None:
        self.service = service
        self.command = command
        self.key = key_of(command)
        self.record, self._pruned_before = found
        """As last seen. Every write is a compare-and-set, so it may be out of date."""
        self.took: float | None = None
        """How long the handler ran."""
        self.has_begun = False
        """A transaction for it has been begun, and so may have been committed."""
        self._clock = service.resources.clock
        self._woken = woken
        self._task: asyncio.Task[Any] | None = None
        self._beat_at = self._told_at = self._renewed_at = 0.0
        self._working = self._abandoned = self._tending = False

    async def run(self, transact: Transact, *, redelivered: bool) -> Decision:
        service, command = self.service, self.command
        handler, token = service.handler(command), next(service.tokens)

        def decide(record: Record, now: float) -> Decision:
            return inbox.decide(
                record,
                command,
                now,
                token=token,
                transactional=handler is None or handler.transactional,
                can_reconcile=service.reconciler(command) is not None,
                pruned_before=self._pruned_before,
                lacking=partial(hops.lacking, service.sagas),
            )

        # A transaction needs no claim to be safe, so a first try saves that write. A repeat makes it, because a
        # command that kills its process is found by the claims that it leaves behind.
        skips_claim = handler and handler.transactional and not self.record.revision and not redelivered
        if skips_claim and (decision := decide(self.record, self._clock())).claim and decision.record:
            self.record = decision.record
        else:
            decision = await self._apply(decide)
        while decision.claim:
            decision = await self._work(decision.claim, transact)
        return decision

    async def replied(self, outcome: Outcome) -> None:
        if self.record.outcome and self.record.parked:
            # A late "done" may have been recorded meanwhile, whose reply is still owed.
            await self._apply(lambda record, now: inbox.replied(record) if record.outcome is outcome else Decision())

    def finishing(self, ending: Ending) -> Rule:
        claim = self.claim
        return lambda record, now: inbox.finish(record, claim, ending, now)

    def context(self, kind: type[C]) -> C:
        service, claim = self.service, self.claim
        attempt = max(self.record.attempts + (claim.purpose is inbox.Purpose.RUN), 1)
        log = service.resources.log
        return kind(claim.command, claim.failed_round, attempt, service.state, log, self._beat, self._clock)

    async def call(self, handler: Handler, ctx: Context[Any]) -> Ending:
        (ending,) = await observed(handler, [self], partial(self._call, handler, ctx))
        return ending

    async def _call(self, handler: Handler, ctx: Context[Any]) -> list[Ending]:
        self._task = asyncio.current_task()
        try:
            return [await call(handler, self.command, ctx, self.service.threads, self.service.middleware)]
        except asyncio.CancelledError:
            if not (self._abandoned and self._task and self._task.uncancel() == 0):
                raise
            return [raised(TimeoutError(f"the handler was {ABANDON_AFTER:g} s past its deadline"), ctx)]
        finally:
            self._task, self._abandoned = None, False

    async def _apply(self, rule: Rule) -> Decision:
        records, record = self.service.records, self.record
        decision = self._propose(rule, record)
        if new := decision.record:
            (won,) = await records.write([self._write(new)])
            decision, record = (decision, new) if won else await self._try_again(records, rule, decision)
        if record.revision >= self.record.revision:
            self.record = record
        return decision

    def _write(self, record: Record) -> Write:
        return Write(self.key, self.command.contract, record, self.command.sent_at)

    async def _try_again(self, records: Records, rule: Rule, lost: Decision) -> tuple[Decision, Record]:
        """After a write that lost, read the record and ask the rule again, until a write wins or none is needed."""
        while True:
            ((record, self._pruned_before),) = await records.read([self.key])
            if lost.claim and record == lost.record:
                return lost, record  # The write went through, and the connection was lost before we heard.
            lost = decision = self._propose(rule, record)
            if decision.record is None or (await records.write([self._write(decision.record)]))[0]:
                return decision, decision.record or record

    def _propose(self, rule: Rule, record: Record) -> Decision:
        decision = rule(record, now := self._clock())
        if (new := decision.record) is None:
            return decision
        if new.outcome and new.parked and new.parked.hop:
            decision = hops.extend(self.service.sagas, record, decision, now)
        if new.outcome and not self._woken:
            decision.record = new = (
                inbox.replied(new).record or new
            )  # The unacked delivery stands in for the parked copy.
        new.revision = record.revision + 1
        return decision

    async def _work(self, claim: Claim, transact: Transact) -> Decision:
        service, command = self.service, claim.command
        handler = service.reconciler(command) if claim.purpose is inbox.Purpose.RECONCILE else service.handler(command)
        self.command, self.claim, self._working = command, claim, True
        self._beat_at = self._told_at = self._renewed_at = self._clock()
        try:
            if handler is None:
                lacks = "action" if command.direction == "do" else "compensation"
                message = f'Step "{command.contract}" has no {lacks}. Deploy one, then retry.'
                ending: Ending | Decision = Ending(Verdict.BAD_INPUT, code=f"no_{lacks}", message=message)
            elif handler.transactional:
                ending = await transact(self, handler)
            else:
                ending = await self.call(handler, self.context(Context))
            return ending if isinstance(ending, Decision) else await self._apply(self.finishing(ending))
        finally:
            self._working = False

    # While the handler runs

    def _beat(self) -> None:
        self._beat_at = self._clock()

    def needs_tending(self, now: float) -> bool:
        due = now >= self._renewed_at + min(RENEW_EVERY, self.command.deadline)
        return self._working and not self._tending and (due or self._has_news(now))

    def _has_news(self, now: float) -> bool:
        return self._beat_at > self._told_at and now >= self._told_at + min(self.command.deadline / 4, 5)

    async def tend(self) -> None:
        """Pass on heartbeats and renew the lease."""
        if not self._working or self._tending:
            return
        claim, command, now = self.claim, self.command, self._clock()
        if self._has_news(now):
            self._told_at = now
            if not command.event:
                self.service.publisher.send([inbox.reply_from(Record(round=command.round), command)])
        late = now - self._beat_at - command.deadline
        if late > ABANDON_AFTER and self._task and not self._abandoned:
            self._abandoned = True
            self._task.cancel()
        # No run waits on an event, so nobody would send it again. Its lease lasts as long as its handler.
        overdue = late >= 0 and not command.event
        self._tending, self._renewed_at = True, now
        try:
            await self._apply(lambda record, now: inbox.renew(record, claim, now, overdue=overdue))
        finally:
            self._tending = False


async def observed(
    handler: Handler, executions: Sequence[Execution], work: Callable[[], Awaitable[list[Ending]]]
) -> list[Ending]:
    """Time a call of a handler, count it and trace it, for each command that it is given."""
    began = time.monotonic()
    if not tracing.is_on():
        endings = await work()
    else:
        with ExitStack() as stack:
            spans = [
                stack.enter_context(tracing.handling(handler.role, execution.command, execution.record.attempts + 1))
                for execution in executions
            ]
            endings = await work()
            for span, ending in zip(spans, endings, strict=True):
                if ending.verdict is not Verdict.DONE:
                    tracing.fail(span, ending.message or "")
    took = (time.monotonic() - began) / len(executions)
    for execution, ending in zip(executions, endings, strict=True):
        execution.took = took
        execution.service.resources.observer.handler_ended(
            handler.step.contract, handler.role, ending.verdict.name, took
        )
    return endings


async def write_all(records: Records, changes: Sequence[tuple[Execution, Rule]]) -> list[tuple[Decision, Record]]:
    """Apply each rule to its job's record by compare-and-set, all in one write unless some lose."""
    decisions = [execution._propose(rule, execution.record) for execution, rule in changes]
    writes = [
        execution._write(new.record) for (execution, _), new in zip(changes, decisions, strict=True) if new.record
    ]
    wins = iter(await records.write(writes) if writes else ())
    return [
        (decision, decision.record or execution.record)
        if not decision.record or next(wins)
        else await execution._try_again(records, rule, decision)
        for (execution, rule), decision in zip(changes, decisions, strict=True)
    ]
