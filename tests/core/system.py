"""A state machine whose rules are the things that messages, processes, time and people may do to a world."""

from itertools import count

from hypothesis import event, note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sagaflow.core.inbox import clear_timer, reply_from
from sagaflow.core.inbox.leases import LEASE
from sagaflow.core.protocol.keys import idempotency_key, record_key
from sagaflow.core.protocol.messages import Action, Command, Reply, Verb
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.status import AT_REST, FINAL, IN_DOUBT, Status
from tests.core.driver import RESULT
from tests.core.promises import Auditor
from tests.core.workers import BEHAVIOURS

pick = st.integers(0, 7)
rarely = st.sampled_from([False, False, False, True])
behaviours = st.sampled_from(["succeed"] * 3 + ["fail", "raise_after_effect", *BEHAVIOURS])
verbs = st.sampled_from([Verb.RETRY, Verb.SETTLE, Verb.CANCEL] * 4 + [Verb.RETRY] * 4 + [Verb.ABANDON])


def choose(items, index):
    return items[-1 - index % len(items)]


class System(RuleBasedStateMachine):
    """The person in this machine resolves truthfully."""

    world = None

    def begin(self, world, inputs=(0,)):
        self.world, self.auditor, self.actions, self.requests = world, Auditor(world), [], count(1)
        note(repr(([v[1].plan for v in world.definitions.values()], world.transactional, world.reconciling)))
        for n in inputs:
            world.start(n)

    def head_start(self, done, behaviour, settles):
        """Chance alone seldom pauses a worker past its lease and then settles, so many histories begin there."""
        self.ordinary_progress(["succeed"] * min(done, len(self.world.saga.plan.groups) - 1))
        for _ in range(settles):
            self.worker_starts_and_pauses(behaviour)
            self.world.now += LEASE
            for run in self.live():
                self.act(run, Verb.SETTLE)
            self.world.flush()

    # The network and the orchestrator

    @precondition(lambda self: self.world.network)
    @rule(index=pick, fate=st.sampled_from(["arrives", "arrives", "lost", "crash", "crash and redelivery"]))
    def one_message(self, index, fate):
        """With no orchestrator, only the broker's redelivery stands between a crash and a lost run."""
        world = self.world
        message = world.network.pop(index % len(world.network))
        if fate != "lost":
            world.deliver(message, crash=fate != "arrives")
        if fate == "crash and redelivery" or (fate != "arrives" and not world.listening):
            world.deliver(message, again=True)

    @precondition(lambda self: self.world.past)
    @rule(index=st.integers(0, 30))
    def old_message_again(self, index):
        self.world.deliver(choose(self.world.past, index))

    @rule(index=pick)
    def replies_in_one_batch(self, index):
        world = self.world
        if replies := [message for message in world.network if isinstance(message, Reply)]:
            batch = [reply for reply in replies if reply.id == choose(replies, index).id]
            world.network = [message for message in world.network if message not in batch]
            world.orchestrate(batch[0].id, *batch)

    @rule(behaviours=st.lists(behaviours, min_size=1, max_size=3))
    def ordinary_progress(self, behaviours):
        """Workers that are already under way stay paused."""
        world = self.world
        paused, world.work = world.work, []
        for behaviour in behaviours:
            if not world.network:
                world.tick()
            world.flush()
            world.finish_work(behaviour)
        world.work += paused

    # Workers. One that is not chosen is paused; any rule may come between its read and its write.

    @rule(behaviour=st.none() | behaviours)
    def worker_starts_and_pauses(self, behaviour):
        self.world.flush()
        if behaviour and self.world.work and not self.world.work[-1].ending:
            self.world.call_handler(self.world.work[-1], behaviour)

    @precondition(lambda self: self.world.work)
    @rule(index=pick, behaviour=behaviours, dies=st.sampled_from([None] * 4 + ["at once", "before commit", "after"]))
    def worker_goes_on(self, index, behaviour, dies):
        world = self.world
        work = choose(world.work, index)
        if not work.ending and dies != "at once":
            world.call_handler(work, behaviour)
        if dies in ("at once", "before commit"):
            world.work.remove(work)
        else:
            world.commit(work, crash=dies == "after")
        if dies and not world.listening:
            world.network.append(work.claim.command)

    @precondition(lambda self: self.world.work)
    @rule(index=pick, overdue=st.booleans())
    def worker_renews(self, index, overdue):
        self.world.renew(choose(self.world.work, index), overdue=overdue)

    @precondition(lambda self: self.world.past)
    @rule(index=pick)
    def worker_notes_its_reply_late(self, index):
        """Its write may have lost a race, so the record may be newer than the reply."""
        message = choose(self.world.past, index)
        if isinstance(message, Command) and self.world.listening:
            record = self.world.truth(message).record
            if record.outcome:
                self.world.carry_out(message, clear_timer(record, reply_from(record, message)))

    # Time

    @rule(seconds=st.sampled_from([1, LEASE, 100]), crash=rarely)
    def time_jumps(self, seconds, crash):
        self.world.now += seconds
        self.world.offer_grants()
        self.world.wake(crash=crash)

    @rule(ticks=st.integers(1, 6), cut_off=st.booleans())
    def time_passes(self, ticks, cut_off):
        for _ in range(ticks):
            self.world.tick()
            self.world.flush(cut_off=cut_off)

    # A person

    def live(self):
        return [run for run in self.world.runs.values() if run.head.status not in FINAL]

    def stopped(self):
        return [run for run in self.world.runs.values() if run.head.status is Status.STOPPED]

    def doubts(self):
        calls = [(run, run.calls[name, run.head.direction]) for run in self.stopped() for name in run.head.ended]
        return [(run, call) for run, call in calls if call.outcome in IN_DOUBT]

    def waits(self):
        return [(run, step.name) for run in self.live() for step in run.origin.plan.steps if step.kind is Kind.WAIT]

    def act(self, run, verb, *, delayed=False, crash=False, **fields):
        stop = run.head.stops if run.head.status is Status.STOPPED else None
        about = {"saga": run.origin.saga, "id": run.origin.id, "request": f"q{next(self.requests)}"}
        self.actions.append(Action(**about, verb=verb, by="ann", stop=stop, **fields))
        if not delayed:
            self.world.orchestrate(run.origin.id, self.actions[-1], crash=crash)

    @precondition(stopped)
    @rule(index=pick, verb=verbs, crash=rarely)
    def person_answers_a_stop(self, index, verb, crash):
        self.act(choose(self.stopped(), index), verb, crash=crash)

    @precondition(lambda self: self.world.runs)
    @rule(index=pick, verb=verbs, delayed=st.booleans())
    def person_acts_at_any_time(self, index, verb, delayed):
        self.act(choose(list(self.world.runs.values()), index), verb, delayed=delayed)

    @precondition(lambda self: self.actions)
    @rule(index=pick)
    def old_action_arrives(self, index):
        action = choose(self.actions, index)
        before = self.world.runs[action.id]
        self.world.orchestrate(action.id, action)
        if action.stop not in (None, before.head.stops) and action.verb is not Verb.SIGNAL:
            assert self.world.runs[action.id] is before

    @precondition(waits)
    @rule(index=pick, no=rarely, crash=rarely)
    def person_signals(self, index, no, crash):
        self.signal(*choose(self.waits(), index), ok=not no, crash=crash)

    def signal(self, run, name, *, ok=True, crash=False):
        self.auditor.approvals |= {(run.origin.id, name)} if ok else set()
        self.act(run, Verb.SIGNAL, step=name, result={"ok": ok}, crash=crash)

    @precondition(doubts)
    @rule(index=pick)
    def person_resolves(self, index):
        """To be sure of "not done", they must see to it that no worker is still about to do the step."""
        run, call = choose(self.doubts(), index)
        truth = self.world.truths[run.origin.id, call.step, call.direction]
        key = idempotency_key(record_key(run.origin.uid, call.step, call.direction), truth.record.failed_round)
        truth.dead_keys |= {key} - set(truth.effects)
        self.act(run, Verb.RESOLVE, step=call.step, done=bool(truth.effects), result=RESULT)

    # The promises

    @invariant()
    def check_promises(self):
        self.auditor.check()

    def teardown(self):
        """Once the faults end, every run comes to rest, and a person can always bring it to an end."""
        if (world := self.world) is None:
            return
        if not world.listening:
            world.calm_down()
            self.check_promises()
            assert world.hop.head.status in AT_REST
            world.listen()
        world.network += [start for start in world.starts if start.id not in world.runs]
        for attempt in range(40):
            world.calm_down()
            self.check_promises()
            self.auditor.whatever_has_not_ended_waits_for_a_person()
            if not self.live():
                return event(" ".join(sorted({run.head.status for run in world.runs.values()})))
            for run, name in self.waits():
                self.signal(run, name)
            if self.doubts():
                self.person_resolves(0)
            elif stopped := self.stopped():
                # A child may always outlast its own time limit. Then no retry helps it, or any run above it.
                is_hopeless = attempt > 10 and any(run.head.failure.code == "timeout" for run in stopped)
                give_up = Verb.ABANDON if stopped[0].head.cancel else Verb.CANCEL
                self.act(stopped[0], give_up if is_hopeless else Verb.RETRY)
        raise AssertionError(f"no end: {self.live()}")
