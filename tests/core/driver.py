"""One run and its participants' inboxes, moved by hand on a made-up clock."""

from collections import defaultdict
from itertools import count

from msgspec.json import decode
from msgspec.structs import replace
from pydantic import BaseModel

from sagaflow import Run, Saga, Signal, Step
from sagaflow.core import inbox
from sagaflow.core.choreography.following import Following
from sagaflow.core.engine import rules
from sagaflow.core.engine.backlog import Backlog, backlog_from, merge
from sagaflow.core.engine.outgoing import needs_outbox
from sagaflow.core.engine.transition import FIRST_RESEND
from sagaflow.core.inbox import Ending, Record, Verdict
from sagaflow.core.protocol import messages, wire
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.keys import idempotency_key
from sagaflow.core.protocol.messages import Action, Answer, Command, Event, Marker, Reply, Start, Verb
from sagaflow.core.protocol.plan import Plan
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import restore
from sagaflow.core.protocol.status import Outcome, Status
from sagaflow.core.protocol.structs import to_json
from sagaflow.store.sql import journal


class Order(BaseModel):
    n: int = 1


class Receipt(BaseModel):
    ref: str


class Approval(BaseModel):
    ok: bool


reserve = Step("shop.reserve", Order, Receipt)
charge = Step("shop.charge", Order, Receipt)
ship = Step("shop.ship", Order, Receipt)
email = Step("shop.email", Order, Receipt, irreversible="mail cannot be unsent")
reject = Step("shop.reject", Order)
approval = Signal("approval", Approval)

RESULT = {"ref": "r1"}
DEADLINE = 60


def blank(**options):
    return Saga("order", Order, **{"deadline": DEADLINE, **options})


def three_steps(**options):
    return blank(**options).step(reserve).step(charge).step(ship)


def with_pivot(**options):
    return blank(**options).step(reserve).pivot(charge).step(ship)


def lines(count):
    return lambda run: [Order(n=n) for n in range(count)]


def broken(_):
    raise ValueError("a bug")


def packs_of(bodies):
    return map(wire.join, wire.split_into_packs(bodies))


def over_the_wire(envelope):
    [arrived] = wire.decode(wire.encode(envelope))
    assert arrived == envelope
    return arrived


def stored(head):
    return decode(to_json(head), type=Head)


def stored_entry(entry, run):
    """The entry of the change that made this run, as it comes back from the journal."""
    origin, text = run.origin, journal.encode(entry, run.origin, run.head.updated_at)
    (again,) = journal.expand(journal.parse(f"[{text}]"), origin, {origin.plan.id: decode(origin.plan.json, type=Plan)})
    assert again == entry
    return again


def reply_to(command, outcome, **fields):
    about = {name: getattr(command, name) for name in ("saga", "id", "uid", "contract", "step", "direction", "round")}
    result = RESULT if outcome == "done" else None
    return Reply(**{**about, "outcome": Outcome(outcome), "result": result, **fields})


def key_of(claim):
    return idempotency_key(messages.key_of(claim.command), claim.failed_round)


class Inbox:
    """One record. Each method writes what the rules decide and returns the decision."""

    def __init__(self, *, transactional=False, can_reconcile=False, pruned_before=0):
        self.options = {"transactional": transactional, "can_reconcile": can_reconcile, "pruned_before": pruned_before}
        self.record, self.now, self._tokens = Record(), 1000.0, count()

    def write(self, decision):
        if decision.record:
            self.record = replace(decision.record, revision=self.record.revision + 1)
        return decision

    def receive(self, command):
        token = f"t{next(self._tokens)}"
        return self.write(inbox.decide(self.record, command, self.now, token=token, **self.options))

    def finish(self, claim, verdict, **fields):
        ending = Ending(verdict, RESULT if verdict is Verdict.DONE else None, **fields)
        return self.write(inbox.finish(self.record, claim, ending, self.now))

    def renew(self, claim, *, overdue=False):
        return self.write(inbox.renew(self.record, claim, self.now, overdue=overdue))

    def replied(self):
        return self.write(inbox.clear_timer(self.record, inbox.reply_from(self.record, self.record.parked)))

    def wake(self):
        self.now = max(self.now, self.record.wake_at)
        return self.receive(self.record.parked)

    def attempts(self, command, *verdicts):
        """Take the command, and end one piece of work after another with these verdicts."""
        decision = self.receive(command)
        for verdict in verdicts:
            decision = self.finish(decision.claim or self.wake().claim, verdict, code="code", message="text")
        return decision


class Driver:
    """Every event is checked to leave the old state untouched, and a journal that restores the new one."""

    def __init__(self, saga=None, *, done=0, start=True, **inbox_options):
        self.load(saga or three_steps())
        self.run, self.now, self.uid = None, 1000.0, "uid1"
        self.entries, self.sent, self.rejected = [], [], []
        self.inboxes = defaultdict(lambda: Inbox(**inbox_options))
        self._requests = count(1)
        self.backlogs, self.eras = {}, None
        if start:
            self.start()
        for _ in range(done):
            self.reply("done")

    def load(self, *sagas):
        self.name = sagas[0].name
        self.definitions = {self.name: {saga.version: saga for saga in sagas}}

    def apply(self, *events):
        before = repr(self.run)
        transition = rules.apply(
            self.definitions, self.run, events, self.now, self.uid, Following(), self.backlogs, self.eras
        )
        for queue, news in transition.news:
            self.backlogs[queue] = merge(self.backlogs.get(queue, Backlog()), backlog_from([news]))
        assert repr(self.run) == before
        self.run = transition.run
        self.entries += [stored_entry(transition.entry, self.run)] if transition.entry else []
        if self.run:
            assert restore(stored(self.run.head), self.run.revision, self.entries) == self.run
        self.rejected += transition.rejected
        if transition.changed:
            self.outbox = [message for message in transition.messages if needs_outbox(message, self.run.head)]
        self.sent += map(over_the_wire, transition.messages)
        return transition.messages

    def start(self, **fields):
        return self.apply(Start(**{"saga": "order", "id": "o1", "input": {"n": 1}, **fields}))

    def reply(self, outcome, to=None, **fields):
        return self.apply(over_the_wire(reply_to(to or self.command, outcome, **fields)))

    def answer(self, step, outcome="done", **fields):
        """Reply to the last command for this step, named as in `trail`."""
        return self.reply(outcome, next(c for c in reversed(self.commands) if c.step == f"shop.{step}"), **fields)

    def signal(self, ok=True, **fields):
        return self.act("signal", **{"step": "approval", "result": {"ok": ok}, **fields})

    def work(self, *verdicts):
        """Pass the last command through its inbox, and the last reply back."""
        return self.apply(self.inbox.attempts(self.command, *verdicts).reply)

    def act(self, verb, **fields):
        """Act as a person who has just looked at the run. Returns the answer."""
        stop = self.run.head.stops if self.run.head.status is Status.STOPPED else None
        fields = {"stop": stop, "request": f"q{next(self._requests)}", "saga": self.name, **fields}
        sent = self.apply(Action(id=self.run.origin.id, client="cli", verb=Verb(verb), by="ann", **fields))
        return next(m for m in sent if isinstance(m, Answer) and m.request == fields["request"])

    def wait(self, seconds, *, markers=True):
        """Let time pass under a punctual orchestrator. Markers come straight back, unless told not to."""
        end, sent = self.now + seconds, []
        known = self.run.origin.version in self.definitions[self.name]  # The store offers no other runs.
        while known and (wake_at := self.run.head.wake_at) is not None and wake_at <= end:
            self.now = max(self.now, wake_at)
            for message in self.apply(rules.Wake()):
                sent += self.apply(message) if markers and isinstance(message, Marker) else [message]
            assert self.run.head.wake_at is None or self.run.head.wake_at > self.now
        self.now = end
        return sent

    def recover(self):
        """What timers publish if the orchestrator dies right after its last commit."""
        self.sent += (outbox := self.outbox)
        return outbox + self.wait(FIRST_RESEND)

    def all_sent(self, kind):
        return [message for message in self.sent if isinstance(message, kind)]

    @property
    def commands(self):
        return self.all_sent(Command)

    @property
    def events(self):
        """Their names, without copies."""
        return list({event.id: event.name for event in self.all_sent(Event)}.values())

    @property
    def command(self):
        return self.commands[-1]

    @property
    def inbox(self):
        return self.inboxes[messages.key_of(self.command)]

    @property
    def trail(self):
        """What was asked of participants, without copies, as in "undo reserve" or "settle charge"."""
        asked = dict.fromkeys((c.settle, c.direction, c.step, c.round) for c in self.commands)
        return [f"{'settle' if settle else way} {step.removeprefix('shop.')}" for settle, way, step, _ in asked]

    @property
    def report(self):
        return report(self.run)

    @property
    def view(self):
        """The run as a client sees it."""
        saga = self.definitions[self.name][self.run.origin.version]
        return Run(self.report, saga.input, saga.result)

    @property
    def state(self):
        """As in "running" or "stopped: deadline"."""
        return f"{self.report.status}: {self.report.reason}" if self.report.reason else self.report.status.value

    @property
    def steps(self):
        return [step.status.value for step in self.report.steps]

    @property
    def notes(self):
        return [note for entry in self.entries for note in entry.notes]
