"""A whole system around the pure rules, with the truth about every effect kept beside it.

Nothing here happens by itself: each method is one thing that a process, the network or the clock may do next.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import count

from sagaflow.core import inbox, rules
from sagaflow.core.inbox import Claim, Ending, Job, Record, Verdict
from sagaflow.core.messages import Command, Marker, Reply
from sagaflow.core.state import Direction, Outcome
from tests.core.driver import RESULT, Driver, key_of, over_the_wire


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


class World:
    def __init__(self, saga, transactional, reconciling):
        self.driver = Driver(saga)
        self.transactional, self.reconciling = transactional, reconciling
        self.truths = defaultdict(Truth)
        self.network, self.past, self.work = list(self.driver.sent), [], []
        self.heard = set()
        self._tokens = count()

    @property
    def run(self):
        return self.driver.run

    def truth(self, about):
        return self.truths[about.step, about.direction]

    def happened(self, step, direction=Direction.DO):
        return bool(self.truths[step, direction].effects)

    # The orchestrator

    def orchestrate(self, *events, crash=False):
        sent = [m for m in self.driver.apply(*events) if isinstance(m, Command | Marker)]
        self.heard |= {(e.step, e.direction, e.outcome, e.round) for e in events if isinstance(e, Reply)}
        for command in sent:
            if isinstance(command, Command):
                self.check_order(command)
        if not crash:
            self.network += sent

    def check_order(self, command):
        """Promises 1 and 2, held against what the run has been told."""
        steps = self.run.origin.plan.steps
        place = [step.name for step in steps].index(command.step)
        if command.direction is Direction.DO:
            assert all(self.run.is_done(step.name) for step in steps[:place])
        else:
            assert self.run.is_done(command.step)
            assert not steps[place].keep
            assert command.result == RESULT

    # Participants

    def deliver(self, message, *, crash=False):
        self.past.append(message)
        if isinstance(message, Command):
            self.look(message, crash=crash)
        else:
            self.orchestrate(message, crash=crash)

    def look(self, command, *, crash=False):
        record, where = self.truth(command).record, (command.step, command.direction)
        transactional = where in self.transactional
        can_reconcile = command.direction is Direction.DO and command.step in self.reconciling
        options = {"token": f"t{next(self._tokens)}", "transactional": transactional, "can_reconcile": can_reconcile}
        decision = inbox.decide(record, command, self.driver.now, **options)
        if decision.claim and transactional and not record.revision:
            self.work += [] if crash else [Work(decision.claim, decision.record)]
        else:
            self.carry_out(command, decision, crash=crash)

    def carry_out(self, command, decision, *, crash=False):
        truth = self.truth(command)
        if decision.record:
            assert decision.record.revision == truth.record.revision
            truth.record = replace(decision.record, revision=truth.record.revision + 1)
            if truth.record.outcome is Outcome.FAILED:
                truth.failures.add(inbox.reply_from(truth.record, command).key)
        if crash:
            return
        if claim := decision.claim:
            assert (truth.record.round, truth.record.outcome) == (claim.command.round, None)
            assert claim.job is Job.RECONCILE or truth.record.attempts < (command.retry.attempts or 10**9)
            self.work.append(Work(claim, None))
        if reply := decision.reply:
            self.network.append(over_the_wire(reply))
            if reply.outcome is not Outcome.RETRYING:
                assert (reply.outcome, reply.round) == (truth.record.outcome, truth.record.round)
                self.carry_out(command, inbox.replied(truth.record))

    def call_handler(self, work, behaviour):
        """Run user code. It is honest, but knows only what the outside service tells it."""
        truth, key, claim = self.truth(work.claim.command), key_of(work.claim), work.claim
        if key not in truth.keys:
            assert truth.failures >= set(truth.keys), "the key changed without a definite failure"
            truth.keys.append(key)
        if claim.job is Job.RECONCILE:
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
        decision = inbox.finish(record, claim, work.ending, self.driver.now)
        if claim.transactional and decision.record and decision.record.outcome is Outcome.DONE:
            truth.effects.append(key_of(claim))
        self.carry_out(claim.command, decision, crash=crash)

    def renew(self, work, *, overdue):
        record = self.truth(work.claim.command).record
        self.carry_out(work.claim.command, inbox.renew(record, work.claim, self.driver.now, overdue=overdue))

    # Time

    def next_wake(self):
        times = [self.run.head.wake_at, *(truth.record.wake_at for truth in self.truths.values())]
        return min((time for time in times if time is not None), default=None)

    def wake(self, *, crash=False):
        self.orchestrate(rules.Wake(), crash=crash)
        for truth in list(self.truths.values()):
            if truth.record.wake_at is not None and truth.record.wake_at <= self.driver.now:
                self.look(truth.record.parked, crash=crash)
                assert crash or truth.record.wake_at is None or truth.record.wake_at > self.driver.now

    def finish_work(self, behaviour="succeed"):
        while self.work:
            if not (work := self.work[0]).ending:
                self.call_handler(work, behaviour)
            self.commit(work)

    def flush(self):
        while self.network:
            self.deliver(self.network.pop(0))

    def tick(self):
        if (wake_at := self.next_wake()) is not None:
            self.driver.now = max(self.driver.now, wake_at)
            self.wake()

    def calm_down(self):
        """With no more faults, everything must come to rest by itself."""
        for _ in range(200):
            self.flush()
            self.finish_work()
            if not self.network:
                if self.next_wake() is None:
                    return
                self.tick()
        raise AssertionError(f"no rest: {self.run.head} {dict(self.truths)}")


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
