"""Changing an inbox record by compare-and-set: apply a rule, write, and if the write loses, read and apply again."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from sagaflow.core import inbox
from sagaflow.core.inbox import Decision, Record
from sagaflow.core.protocol.messages import Command, Reply, key_of
from sagaflow.store.inbox import Records, Write
from sagaflow.worker.lane import Slot
from sagaflow.worker.participant import RunningParticipant

Rule: TypeAlias = Callable[[Record, float], Decision]
"""One of the inbox's rules, as a function of the record and the time."""


class LocalRoute(Protocol):
    """The way back to the orchestrator in this process, for a command that came from it."""

    slot: Slot
    has_replied: bool

    async def commit_with_run(self, record: Write, reply: Reply) -> bool:
        """Try to store the outcome in the commit that moves its run. Return whether that worked."""

    async def reply(self, reply: Reply) -> bool:
        """Return False if it must go through the broker."""


class RecordWriter:
    """One command's view of its record."""

    def __init__(
        self, participant: RunningParticipant, command: Command, *, is_delivered: bool, local: LocalRoute | None = None
    ) -> None:
        """`is_delivered`: the command came from the broker, which keeps it until the dispatcher has returned."""
        self.command = command
        self.key = key_of(command)
        self.record = Record()
        """As last seen. It may be out of date, or not have been read at all: a write that relies on it then loses."""
        self.pruned_before = 0.0
        self._participant = participant
        self._is_delivered = is_delivered
        self._local = local
        self._era = command.era if is_delivered and not command.hold else None
        self._changed: asyncio.Event | None = None

    async def read(self) -> None:
        ((self.record, self.pruned_before),) = await self._participant.records.read([self.key])

    async def apply(self, rule: Rule) -> Decision:
        """Return the rule's decision once the record that it asks for, if any, is committed."""
        records = self._participant.records
        record = copy = self.record
        decision = self._propose(rule, copy)
        if new := decision.record:
            write, reply = self._write(new, copy), decision.reply
            is_only_reply = new.outcome and new.wake_at is None
            won = self._local and reply and is_only_reply and await self._local.commit_with_run(write, reply)
            if not won:
                (won,) = await records.write([write])
            decision, record = (decision, new) if won else await self._after_losing(records, rule, decision)
        # A renewal of the lease may have overtaken this write.
        if self.record is copy or record.revision >= self.record.revision:
            self.record = record
            self.notify()
        return decision

    def propose(self, rule: Rule) -> tuple[Decision, Write]:
        """For a rule that changes the record, and whose write someone else is to make."""
        decision = self._propose(rule, self.record)
        assert decision.record
        return decision, self._write(decision.record, self.record)

    async def changed(self) -> None:
        """Wait for the next write, or for a call of `notify`."""
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def notify(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    def _propose(self, rule: Rule, record: Record) -> Decision:
        decision = rule(record, now := self._participant.resources.clock())
        if (new := decision.record) is None:
            return decision
        if new.outcome and decision.reply:
            if new.parked and new.parked.hop:
                decision = self._participant.choreographer.add_hop(record, decision, now)
            if self._is_delivered and decision.reply and not inbox.needs_timer(new, self.command):
                # The unacked delivery covers a crash before the publish, so the record is written with no timer.
                decision.record = new = inbox.clear_timer(new, decision.reply).record or new
        new.revision, new.written_at = record.revision + 1, now
        if not (command := self.command).event:
            new.saga, new.run_id, new.callers = command.saga, command.id, command.callers or new.callers
        return decision

    def _write(self, record: Record, before: Record) -> Write:
        command = self.command
        sent_at, is_new_round = command.sent_at, before.revision > 0 and before.round < command.round
        if is_new_round:  # A retry keeps its first round's time, but an inquiry must find it.
            sent_at = max(sent_at, record.written_at or 0)
        era = self._era if is_new_round or not before.revision else None
        return Write(self.key, command.contract, record, sent_at, before.written_at, era)

    async def _after_losing(self, records: Records, rule: Rule, lost: Decision) -> tuple[Decision, Record]:
        while True:
            ((record, self.pruned_before),) = await records.read([self.key])
            if lost.claim and record == lost.record:
                return lost, record  # An earlier try of the write went through, but its answer was lost.
            # If the database has lost the record of an attempt, this copy takes its place, whatever the watermark or
            # the fence. A copy with an outcome does not, since the effect may have been lost with it.
            was_lost = not record.revision and self.record.revision and self.record.claim and not self.record.outcome
            if was_lost:
                record = replace(self.record, revision=0, written_at=None)
            lost = decision = self._propose(rule, record)
            if (new := decision.record) is None:
                return decision, record
            write = self._write(new, record)
            if was_lost:
                write = write._replace(sent_at=max(write.sent_at, self.pruned_before), era=None)
            elif write.era and await records.is_fenced(self.command.saga, write.era):
                return Decision(), record  # If its run still exists, that sends it again in the new era.
            if (await records.write([write]))[0]:
                return decision, new


async def apply_together(
    records: Records, changes: Sequence[tuple[RecordWriter, Rule]]
) -> list[tuple[Decision, Record]]:
    """Apply each rule to its record, in one write unless some lose.

    This is for a transaction that may yet roll back, so the caller gives each writer its new record after the commit.
    """
    decisions = [writer._propose(rule, writer.record) for writer, rule in changes]
    writes = [
        writer._write(new.record, writer.record)
        for (writer, _), new in zip(changes, decisions, strict=True)
        if new.record
    ]
    wins = iter(await records.write(writes) if writes else ())
    return [
        (decision, decision.record or writer.record)
        if not decision.record or next(wins)
        else await writer._after_losing(records, rule, decision)
        for (writer, rule), decision in zip(changes, decisions, strict=True)
    ]
