"""One command's passage through the inbox: decide, claim, call the handler, record the outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from sagaflow.core import inbox
from sagaflow.core.context import Context, TxContext
from sagaflow.core.errors import Unavailable
from sagaflow.core.inbox import Claim, Decision, Ending, Record, Verdict
from sagaflow.core.messages import Command, Reply
from sagaflow.core.participant import Handler, Participant
from sagaflow.core.state import Direction, Outcome
from sagaflow.outage import persist
from sagaflow.runtime.calling import call, raised
from sagaflow.runtime.environment import Outbox, Resources
from sagaflow.store.database import Escaped
from sagaflow.store.inbox import InboxStore, Write

T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C", bound=Context[Any])

RENEW_EVERY = inbox.LEASE / 4
ABANDON_AFTER = 300.0
"""A handler that is this far past its deadline is cancelled, so that hung calls cannot fill every slot."""


@dataclass
class Records:
    """Reads and writes single inbox records."""

    read: Callable[[str], Awaitable[tuple[Record, float]]]
    write: Callable[[Write], Awaitable[bool]]

    @classmethod
    def unbatched(cls, store: InboxStore) -> "Records":
        return cls(partial(_alone, store.read), partial(_alone, store.write))


@dataclass
class Service:
    """A participant as one worker runs it."""

    participant: Participant
    state: Any
    resources: Resources
    records: Records
    outbox: Outbox
    threads: Executor

    def handler(self, command: Command) -> Handler | None:
        undo = command.direction is Direction.UNDO
        return self.participant.handlers.get((command.contract, "compensation" if undo else "action"))

    def reconciler(self, command: Command) -> Handler | None:
        undo = command.direction is Direction.UNDO
        return None if undo else self.participant.handlers.get((command.contract, "reconcile"))


class Job:
    def __init__(self, service: Service, command: Command, found: tuple[Record, float], *, woken: bool) -> None:
        self.command = command
        self.key = inbox.key_of(command)
        self.took: float | None = None
        """How long the handler ran."""
        self._service = service
        self._clock = service.resources.clock
        self._record, self._pruned_before = found
        self._woken = woken
        self._claim: Claim | None = None
        self._task: asyncio.Task[Any] | None = None
        self._beat_at = self._told_at = self._renewed_at = 0.0
        self._abandoned = self._tending = False

    async def run(self, *, redelivered: bool) -> Reply | None:
        handler, token = self._service.handler(self.command), self._service.resources.mint()

        def decide(record: Record, now: float) -> Decision:
            return inbox.decide(
                record,
                self.command,
                now,
                token=token,
                transactional=handler is None or handler.transactional,
                can_reconcile=self._service.reconciler(self.command) is not None,
                pruned_before=self._pruned_before,
            )

        # A transaction needs no claim to be safe, so a first try saves that write. A repeat makes it, because a
        # command that kills its process is found by the claims that it leaves behind.
        hasty = handler and handler.transactional and not self._record.revision and not redelivered
        if hasty and (decision := decide(self._record, now=self._clock())).claim and decision.record:
            self._record = decision.record
        else:
            decision = await self._apply(decide)
        while decision.claim:
            decision = await self._work(decision.claim)
        return decision.reply

    async def send(self, reply: Reply) -> None:
        for publish in self._service.outbox.send([reply]):
            await publish
        if self._record.outcome and self._record.parked:
            # A late "done" may have been recorded meanwhile, whose reply is still owed.
            await self._apply(
                lambda record, now: inbox.replied(record) if record.outcome is reply.outcome else Decision()
            )

    async def _apply(self, rule: Callable[..., Decision]) -> Decision:
        decision, record = await self._write(rule, self._service.records)
        if record.revision >= self._record.revision:
            self._record = record
        return decision

    async def _write(self, rule: Callable[..., Decision], records: Records) -> tuple[Decision, Record]:
        record = self._record
        while True:
            decision = rule(record, now=self._clock())
            if (new := decision.record) is None:
                return decision, record
            if not self._woken:
                new = inbox.replied(new).record or new  # The unacked delivery stands in for the parked copy.
            new.revision = record.revision + 1
            if await records.write(Write(self.key, self.command.contract, new, self.command.sent_at)):
                return decision, new
            record, self._pruned_before = await records.read(self.key)
            # Our own claim, if the write went through but the connection was lost before the database said so.
            if decision.claim and record == new:
                return decision, record

    async def _work(self, claim: Claim) -> Decision:
        service, command = self._service, claim.command
        handler = service.reconciler(command) if claim.job is inbox.Job.RECONCILE else service.handler(command)
        self.command, self._claim = command, claim
        self._beat_at = self._told_at = self._renewed_at = self._clock()
        try:
            if handler is None:
                message = f'Step "{command.contract}" has no compensation. Deploy one, then retry.'
                ending: Ending | Decision = Ending(Verdict.BAD_INPUT, code="no_compensation", message=message)
            elif handler.transactional:
                ending = await self._transact(handler, claim)
            else:
                ending = await self._call(handler, self._context(Context, claim))
            if isinstance(ending, Decision):
                return ending
            return await self._apply(partial(inbox.finish, claim=claim, ending=ending))
        finally:
            self._claim = None

    def _context(self, kind: type[C], claim: Claim) -> C:
        service, attempt = self._service, self._record.attempts + (claim.job is inbox.Job.RUN)
        return kind(
            claim.command, claim.failed_round, max(attempt, 1), service.state, service.resources.log, self._beat
        )

    async def _call(self, handler: Handler, ctx: Context[Any]) -> Ending:
        began, self._task = time.monotonic(), asyncio.current_task()
        try:
            return await call(handler, self.command, ctx, self._service.threads)
        except asyncio.CancelledError:
            if not (self._abandoned and self._task and self._task.uncancel() == 0):
                raise
            return raised(TimeoutError(f"the handler was {ABANDON_AFTER:g} s past its deadline"), ctx)
        finally:
            self.took, self._task, self._abandoned = time.monotonic() - began, None, False

    async def _transact(self, handler: Handler, claim: Claim) -> Ending | Decision:
        """A decision if the outcome is already recorded. An ending if the transaction rolled back."""
        repeat = False

        async def attempt() -> Ending | Decision:
            nonlocal repeat
            if repeat:  # The lost connection may have been committing.
                record, _ = await self._service.records.read(self.key)
                if record.outcome is Outcome.DONE:
                    self._record = record
                    return Decision(reply=inbox.reply_from(record, claim.command))
            repeat = True
            ctx = self._context(TxContext, claim)
            try:
                return await self._one_transaction(handler, claim, ctx)
            except Unavailable:
                raise
            except Escaped as error:
                return Ending(Verdict.ESCAPED, code="escaped_transaction", message=str(error))
            except Exception as error:
                return raised(error, ctx)

        return await persist(attempt)

    async def _one_transaction(self, handler: Handler, claim: Claim, ctx: TxContext[Any, Any]) -> Ending | Decision:
        resources = self._service.resources
        async with resources.database.transaction() as transaction:
            ctx.tx = transaction.connection
            ending = await self._call(handler, ctx)
            transaction.check()
            if ending.verdict is not Verdict.DONE:
                return ending
            # The record is written after the handler, so an error that the handler swallowed surfaces here.
            records = Records.unbatched(InboxStore(transaction, resources.namespace))
            decision, record = await self._write(partial(inbox.finish, claim=claim, ending=ending), records)
            if decision.record:
                await transaction.commit()
        self._record = record
        return decision

    # While the handler runs

    def _beat(self) -> None:
        self._beat_at = self._clock()

    def needs_tending(self, now: float) -> bool:
        return (
            self._claim is not None
            and not self._tending
            and (now >= self._renewed_at + min(RENEW_EVERY, self.command.deadline) or self._has_news(now))
        )

    def _has_news(self, now: float) -> bool:
        return self._beat_at > self._told_at and now >= self._told_at + min(self.command.deadline / 4, 5)

    async def tend(self) -> None:
        """Pass on heartbeats and renew the lease."""
        claim, now = self._claim, self._clock()
        if claim is None or self._tending:
            return
        if self._has_news(now):
            self._told_at = now
            self._service.outbox.send([inbox.reply_from(Record(round=claim.command.round), claim.command)])
        overdue = now - self._beat_at - self.command.deadline
        if overdue > ABANDON_AFTER and self._task and not self._abandoned:
            self._abandoned = True
            self._task.cancel()
        self._tending, self._renewed_at = True, now
        try:
            await self._apply(partial(inbox.renew, claim=claim, overdue=overdue >= 0))
        finally:
            self._tending = False


async def _alone(batch: Callable[[list[T]], Awaitable[list[R]]], item: T) -> R:
    return (await batch([item]))[0]
