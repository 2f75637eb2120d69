"""One command's way through the inbox: decide, claim, call the handler, and record the outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias, TypeVar

from sagaflow.core import inbox
from sagaflow.core.definition.context import Context
from sagaflow.core.definition.participant import Handler
from sagaflow.core.inbox import Claim, Decision, Ending, Purpose, Record, Verdict, leases
from sagaflow.core.protocol.messages import Command
from sagaflow.process import tracing
from sagaflow.worker.handlers import call, raised
from sagaflow.worker.participant import RunningParticipant
from sagaflow.worker.record_writer import RecordWriter, Rule

C = TypeVar("C", bound=Context[Any])
Transact: TypeAlias = Callable[["Execution", Handler], Awaitable[Ending | Decision]]

RENEWALS_PER_LEASE = 4


class Execution:
    claim: Claim
    """Set once an attempt has begun."""

    def __init__(self, participant: RunningParticipant, command: Command, *, woken: bool) -> None:
        self.participant = participant
        self.command = command
        self.woken = woken
        self.writer = RecordWriter(participant, command, is_delivered=not woken)
        self.took: float | None = None
        """How long the handler ran."""
        self.began_transaction = False
        """If so, that transaction may have committed, even though its connection was lost."""
        self._clock = participant.resources.clock
        self._task: asyncio.Task[Any] | None = None
        self._heartbeat_at = self._heartbeat_sent_at = self._renewed_at = 0.0
        self._is_attempting = self._is_abandoned = self._is_keeping_alive = False

    @property
    def has_stored_lease(self) -> bool:
        """Whether the database holds the command under a live lease, and so would bring it back if this worker died."""
        record = self.writer.record
        return record.revision > 0 and record.has_live_lease(self._clock())

    async def run(self, transact: Transact, *, redelivered: bool) -> Decision:
        """Return the last decision, whose record is committed and whose messages are still to be published."""
        handler, writer = self.participant.handler(self.command), self.writer
        decide = partial(self._decide, next(self.participant.tokens), handler is None or handler.transactional)
        # A transaction is safe with no stored claim, so a first try keeps its claim in memory and saves a write. On
        # redelivery, write the claim first, so that crashes are counted.
        is_first_try = handler and handler.transactional and not writer.record.revision and not redelivered
        decision = decide(writer.record, self._clock()) if is_first_try else Decision()
        if decision.claim and decision.record:
            writer.record = decision.record
        else:
            decision = await writer.apply(decide)
        while decision.claim:  # A second claim is for `reconcile`.
            decision = await self._attempt(decision.claim, transact)
        return decision

    def _decide(self, token: str, transactional: bool, record: Record, now: float) -> Decision:
        participant, command, pruned_before = self.participant, self.command, self.writer.pruned_before
        if command.hold:
            return participant.choreographer.hold(record, command, pruned_before)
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
        try:
            if handler is None:
                lacks = "action" if command.direction == "do" else "compensation"
                message = f'Step "{command.contract}" has no {lacks}. Deploy one, then retry.'
                ending: Ending | Decision = Ending(Verdict.BAD_INPUT, code=f"no_{lacks}", message=message)
            elif handler.transactional:
                ending = await transact(self, handler)
            else:
                ending = await self.call(handler, self.context(Context))
            return ending if isinstance(ending, Decision) else await self.writer.apply(self.finish_rule(ending))
        finally:
            self._is_attempting = False

    def finish_rule(self, ending: Ending) -> Rule:
        claim = self.claim
        return lambda record, now: inbox.finish(record, claim, ending, now)

    def context(self, kind: type[C]) -> C:
        participant, claim = self.participant, self.claim
        attempt = max(self.writer.record.attempts + (claim.purpose is Purpose.RUN), 1)
        state, log, names = participant.state, participant.resources.log, participant.event_names
        return kind(claim.command, claim.failed_round, attempt, state, log, self._heartbeat, self._clock, names)

    async def call(self, handler: Handler, ctx: Context[Any]) -> Ending:
        (ending,) = await observed(handler, [self], partial(self._call, handler, ctx))
        return ending

    async def _call(self, handler: Handler, ctx: Context[Any]) -> list[Ending]:
        self._task = asyncio.current_task()
        try:
            return [await call(handler, self.command, ctx, self.participant.threads, self.participant.middleware)]
        except asyncio.CancelledError:
            if not (self._is_abandoned and self._task and self._task.uncancel() == 0):
                raise
            return [raised(TimeoutError(f"the handler was {leases.ABANDON_AFTER:g} s past its deadline"), ctx)]
        finally:
            self._task, self._is_abandoned = None, False

    # While the handler runs

    def _heartbeat(self) -> None:
        self._heartbeat_at = self._clock()

    def needs_keeping_alive(self, now: float) -> bool:
        is_due = now >= self._renewed_at + min(leases.LEASE / RENEWALS_PER_LEASE, self.command.deadline)
        return self._is_attempting and not self._is_keeping_alive and (is_due or self._has_heartbeat_to_send(now))

    def _has_heartbeat_to_send(self, now: float) -> bool:
        sent_at = self._heartbeat_sent_at
        return self._heartbeat_at > sent_at and now >= sent_at + min(self.command.deadline / 4, 5)

    async def keep_alive(self) -> None:
        """Pass on the handler's heartbeat, renew its lease, and cancel it if it is long past its deadline."""
        if not self._is_attempting or self._is_keeping_alive:
            return
        claim, command, now = self.claim, self.command, self._clock()
        if self._has_heartbeat_to_send(now):
            self._heartbeat_sent_at = now
            if not command.event:
                self.participant.publisher.try_send([inbox.reply_from(Record(round=command.round), command)])
        late = now - self._heartbeat_at - command.deadline
        if late > leases.ABANDON_AFTER and self._task and not self._is_abandoned:
            self._is_abandoned = True
            self._task.cancel()
        # No run waits on an event, so nobody would send it again. Its lease lasts as long as its handler.
        overdue = late >= 0 and not command.event
        self._is_keeping_alive, self._renewed_at = True, now
        try:
            await self.writer.apply(lambda record, now: inbox.renew(record, claim, now, overdue=overdue))
        finally:
            self._is_keeping_alive = False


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
