"""The participants of a made-up system, with the truth about every effect kept beside their inboxes."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import count

from sagaflow.core import inbox
from sagaflow.core.choreography import hops, starts
from sagaflow.core.inbox import Claim, Ending, Purpose, Record, Verdict
from sagaflow.core.protocol.status import Direction, Outcome
from tests.core.driver import RESULT, key_of, over_the_wire


@dataclass
class Truth:
    """What has really happened to one step in one direction."""

    effects: list[str] = field(default_factory=list)
    """The key of each effect. An outside service applies a key once; a database, whenever it is told to."""
    dead_keys: set[str] = field(default_factory=set)
    """Keys that the outside service will refuse for ever."""
    keys: list[str] = field(default_factory=list)
    failures: set[str] = field(default_factory=set)
    """Keys under which a definite failure was recorded."""
    record: Record = field(default_factory=Record)


@dataclass(eq=False)
class Work:
    claim: Claim
    unwritten: Record | None
    """A transactional handler's first claim is not stored."""
    ending: Ending | None = None


class Workers:
    """`transactional` holds contracts with a direction, and `reconciling` holds contracts."""

    def __init__(self, definitions, transactional, reconciling):
        self.definitions, self.transactional, self.reconciling = definitions, transactional, reconciling
        self.now, self.network, self.work = 1000.0, [], []
        self.truths = defaultdict(Truth)
        self.hop = None
        """The furthest that a chain has stored."""
        self._start, self._tokens = None, count()

    def truth(self, command):
        return self.truths[command.id, command.step, command.direction]

    def begin_chain(self, start, *, crash=False):
        if not (repeat := self._start is not None):
            self._start, _ = starts.record_start(self.definitions, start, self.now, "uid0")
            self.hop = self._start.hop
        if not crash:
            self.network += starts.answer_start(self.definitions, self._start, start, None, repeat=repeat)

    def look(self, command, *, crash=False):
        record = self.truth(command).record
        transactional = (command.contract, command.direction) in self.transactional
        can_reconcile = command.direction is Direction.DO and command.contract in self.reconciling
        options = {"token": f"t{next(self._tokens)}", "transactional": transactional, "can_reconcile": can_reconcile}
        decision = hops.hold(record, command, 0) if command.hold else inbox.decide(record, command, self.now, **options)
        if decision.claim and transactional and not record.revision:
            self.work += [] if crash else [Work(decision.claim, decision.record)]
        else:
            self.carry_out(command, decision, crash=crash)

    def carry_out(self, command, decision, *, crash=False, before=None):
        truth = self.truth(command)
        if decision.record:
            decision = hops.add_hop(self.definitions, before or truth.record, decision, self.now)
            assert decision.record.revision == truth.record.revision
            truth.record = replace(decision.record, revision=truth.record.revision + 1)
            if truth.record.outcome is Outcome.FAILED:
                truth.failures.add(inbox.reply_from(truth.record, command).key)
            if (hop := truth.record.hop) and hop.head.hops > self.hop.head.hops:
                self.hop = hop
        if crash:
            return
        if claim := decision.claim:
            assert (truth.record.round, truth.record.outcome) == (claim.command.round, None)
            assert claim.purpose is Purpose.RECONCILE or truth.record.attempts < (command.retry.attempts or 10**9)
            self.work.append(Work(claim, None))
        if reply := decision.reply:
            messages = [reply, *decision.onward]
            self.network += map(
                over_the_wire, hops.with_hop(reply.hop, messages, None, None) if reply.hop else messages
            )
            if reply.outcome is not Outcome.RETRYING:
                assert (reply.outcome, reply.round) == (truth.record.outcome, truth.record.round)
                self.carry_out(command, inbox.clear_timer(truth.record, reply))

    def call_handler(self, work, behaviour):
        """Run user code. It is honest, but knows only what the outside service tells it."""
        truth, key, claim = self.truth(work.claim.command), key_of(work.claim), work.claim
        if key not in truth.keys:
            assert truth.failures >= set(truth.keys), "the key changed without a definite failure"
            truth.keys.append(key)
        if claim.purpose is Purpose.RECONCILE:
            verdict = self._reconcile(truth, key, behaviour)
        elif claim.transactional:
            verdict = _IN_TRANSACTION[behaviour]
        else:
            verdict = self._call_outside(truth, key, behaviour)
        work.ending = Ending(verdict, RESULT if verdict is Verdict.DONE else None, "code", "text")

    def _reconcile(self, truth, key, behaviour):
        if behaviour in ("raise", "raise_after_effect"):
            return Verdict.RAISED
        if key in truth.effects:
            return Verdict.DONE
        truth.dead_keys.add(key)
        return Verdict.FAILED

    def _call_outside(self, truth, key, behaviour):
        if behaviour in ("fail", "raise", "try_again", "bad_input"):  # The service is not reached.
            return _IN_TRANSACTION[behaviour]
        if key not in truth.effects:
            if behaviour == "decline" or key in truth.dead_keys:
                truth.dead_keys.add(key)
                return Verdict.FAILED_FOR_CERTAIN
            truth.effects.append(key)
        return Verdict.DONE if behaviour == "decline" else _IN_TRANSACTION[behaviour]

    def commit(self, work, *, crash=False):
        self.work.remove(work)
        claim, truth = work.claim, self.truth(work.claim.command)
        # If someone else has stored a record meanwhile, the compare-and-set loses and the worker reads that one.
        record = work.unwritten if work.unwritten and not truth.record.revision else truth.record
        decision = inbox.finish(record, claim, work.ending, self.now)
        if claim.transactional and decision.record and decision.record.outcome is Outcome.DONE:
            truth.effects.append(key_of(claim))
        self.carry_out(claim.command, decision, crash=crash, before=record)

    def renew(self, work, *, overdue):
        record = self.truth(work.claim.command).record
        self.carry_out(work.claim.command, inbox.renew(record, work.claim, self.now, overdue=overdue))

    def wake_workers(self, *, crash=False):
        for truth in list(self.truths.values()):
            if truth.record.wake_at is not None and truth.record.wake_at <= self.now:
                self.look(truth.record.parked, crash=crash)
                assert crash or truth.record.wake_at is None or truth.record.wake_at > self.now

    def finish_work(self, behaviour="succeed"):
        while self.work:
            if not (work := self.work[0]).ending:
                self.call_handler(work, behaviour)
            self.commit(work)


_IN_TRANSACTION = {
    "succeed": Verdict.DONE,
    "fail": Verdict.FAILED,
    "decline": Verdict.FAILED_FOR_CERTAIN,
    "raise": Verdict.RAISED,
    "raise_after_effect": Verdict.RAISED,
    "try_again": Verdict.TRY_AGAIN,
    "bad_input": Verdict.BAD_INPUT,
    "bad_result": Verdict.BAD_RESULT,
}
BEHAVIOURS = list(_IN_TRANSACTION)
