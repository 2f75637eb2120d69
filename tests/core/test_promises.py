"""The promises, held over generated sagas while messages, processes and people misbehave.

For a longer search, set SAGAFLOW_TEST_EXAMPLES. Each number gives a different, repeatable sample.
"""

import os
from itertools import count

from hypothesis import HealthCheck, Phase, event, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sagaflow import Retry, Step
from sagaflow.core.inbox import LEASE, replied, reply_from
from sagaflow.core.messages import Action, Command, Verb
from sagaflow.core.rules import Redelivery
from sagaflow.core.state import AT_REST, FINAL, IN_DOUBT, NOT_DONE, Direction, Outcome, Status
from tests.core.driver import RESULT, Order, Receipt, blank
from tests.core.world import BEHAVIOURS, World

EXAMPLES = int(os.environ.get("SAGAFLOW_TEST_EXAMPLES", "400"))
DO, UNDO = Direction

pick = st.integers(0, 7)
rarely = st.sampled_from([False, False, False, True])
behaviours = st.sampled_from(["succeed"] * 3 + ["fail", "raise_after_effect", *BEHAVIOURS])
verbs = st.sampled_from([Verb.RETRY, Verb.SETTLE, Verb.CANCEL] * 4 + [Verb.ABANDON])


@st.composite
def worlds(draw):
    on_failure = draw(st.sampled_from(["compensate", "compensate", "stop"]))
    saga = blank(
        on_failure=on_failure,
        on_error=draw(st.sampled_from(["stop", "compensate"])),
        on_deadline=draw(st.sampled_from(["stop", "settle"])),
        deadline=draw(st.sampled_from([5, 25])),
        retry=Retry(draw(st.sampled_from([1, 2, 3, None]))),
    )
    size, pivoted, transactional, reconciling = draw(st.integers(1, 4)), False, set(), set()
    for place in range(size):
        kinds = ["plain"] * 4 + ["keep"] + ["pivot"] * (not pivoted)
        kind = draw(st.sampled_from(kinds + ["irreversible"] * (pivoted or on_failure == "stop" or place == size - 1)))
        step = Step(f"shop.s{place}", Order, Receipt, **{kind: "why"} if kind in ("keep", "irreversible") else {})
        saga, pivoted = (saga.pivot(step), True) if kind == "pivot" else (saga.step(step), pivoted)
        transactional |= {(step.name, way) for way in Direction if draw(rarely)}
        reconciling |= {step.name} if draw(rarely) else set()
    return World(saga, transactional, reconciling)


def choose(items, index):
    return items[-1 - index % len(items)]


class Promises(RuleBasedStateMachine):
    """The person in this machine resolves truthfully."""

    world = None

    @initialize(world=worlds(), done=st.integers(0, 2), behaviour=st.none() | behaviours, settles=st.integers(0, 2))
    def start(self, world, done, behaviour, settles):
        """Chance alone seldom pauses a worker past its lease and then settles, so many histories begin there."""
        self.world, self.actions, self.requests, self.final = world, [], count(1), None
        self.lies = set()
        note(repr((world.run.origin.plan, world.transactional, world.reconciling)))
        self.ordinary_progress(["succeed"] * min(done, len(world.run.origin.plan.steps) - 1))
        for _ in range(settles):
            self.worker_starts_and_pauses(behaviour)
            world.driver.now += LEASE
            world.orchestrate(self.action(Verb.SETTLE))
            world.flush()

    # The network and the orchestrator

    @precondition(lambda self: self.world.network)
    @rule(index=pick, fate=st.sampled_from(["arrives", "arrives", "lost", "crash", "crash and redelivery"]))
    def one_message(self, index, fate):
        world = self.world
        message = world.network.pop(index % len(world.network))
        if fate != "lost":
            world.deliver(message, crash=fate != "arrives")
        if fate == "crash and redelivery":
            world.look(message) if isinstance(message, Command) else world.orchestrate(message, Redelivery())

    @precondition(lambda self: self.world.past)
    @rule(index=st.integers(0, 30))
    def old_message_again(self, index):
        self.world.deliver(choose(self.world.past, index))

    @rule()
    def replies_in_one_batch(self):
        network = self.world.network
        self.world.network = [message for message in network if isinstance(message, Command)]
        self.world.orchestrate(*(message for message in network if not isinstance(message, Command)))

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
        work = choose(self.world.work, index)
        if not work.ending and dies != "at once":
            self.world.call_handler(work, behaviour)
        if dies in ("at once", "before commit"):
            self.world.work.remove(work)
        else:
            self.world.commit(work, crash=dies == "after")

    @precondition(lambda self: self.world.work)
    @rule(index=pick, overdue=st.booleans())
    def worker_renews(self, index, overdue):
        self.world.renew(choose(self.world.work, index), overdue=overdue)

    @precondition(lambda self: self.world.past)
    @rule(index=pick)
    def worker_notes_its_reply_late(self, index):
        """Its write may have lost a race, so the record may be newer than the reply."""
        message = choose(self.world.past, index)
        if isinstance(message, Command):
            self.world.carry_out(message, replied(self.world.truth(message).record))

    # Time

    @rule(seconds=st.sampled_from([1, LEASE, 100]), crash=rarely)
    def time_jumps(self, seconds, crash):
        self.world.driver.now += seconds
        self.world.wake(crash=crash)

    @rule(ticks=st.integers(1, 6), cut_off=st.booleans())
    def time_passes(self, ticks, cut_off):
        """If the participants are cut off, their commands arrive late."""
        world, late = self.world, []
        for _ in range(ticks):
            world.tick()
            if cut_off:
                late += [message for message in world.network if isinstance(message, Command)]
                world.network = [message for message in world.network if not isinstance(message, Command)]
            world.flush()
        world.network += late

    # A person

    def action(self, verb, **fields):
        head = self.world.run.head
        stop = head.stops if head.status is Status.STOPPED else None
        request = f"q{next(self.requests)}"
        return Action(saga="order", id="o1", request=request, verb=verb, by="ann", stop=stop, **fields)

    @precondition(lambda self: self.world.run.head.status is Status.STOPPED)
    @rule(verb=verbs, crash=rarely)
    def person_answers_a_stop(self, verb, crash):
        self.actions.append(self.action(verb))
        self.world.orchestrate(self.actions[-1], crash=crash)

    @rule(verb=verbs, delayed=st.booleans())
    def person_acts_at_any_time(self, verb, delayed):
        self.actions.append(self.action(verb))
        if not delayed:
            self.world.orchestrate(self.actions[-1])

    @precondition(lambda self: self.actions)
    @rule(index=pick)
    def old_action_arrives(self, index):
        action, before = choose(self.actions, index), self.world.run
        self.world.orchestrate(action)
        if action.stop not in (None, before.head.stops):
            assert self.world.run is before

    def in_doubt(self):
        run = self.world.run
        return run.head.status is Status.STOPPED and run.call and run.call.outcome in IN_DOUBT

    @precondition(in_doubt)
    @rule()
    def person_resolves(self):
        """To be sure of "not done", they must see to it that no worker is still about to do the step."""
        world, call = self.world, self.world.run.call
        truth = world.truth(call)
        key = reply_from(truth.record, world.driver.command).key
        truth.dead_keys |= {key} - set(truth.effects)
        self.resolve(bool(truth.effects))

    def resolve(self, done):
        self.actions.append(self.action(Verb.RESOLVE, done=done, result=RESULT))
        self.world.orchestrate(self.actions[-1])

    # The promises

    def trusted(self):
        """A kept step may fail with its effect standing, and a person's mistake is their own."""
        return [s for s in self.world.run.origin.plan.steps if not s.keep and s.name not in self.lies]

    def effects_happen_once_and_in_order(self):
        world, steps = self.world, self.trusted()
        for place, step in enumerate(steps):
            assert all(len(world.truths[step.name, way].effects) <= 1 for way in Direction)
            if world.happened(step.name):
                assert all(world.happened(earlier.name) for earlier in steps[:place])

    def only_done_steps_are_undone_in_reverse_and_never_past_an_irreversible_one(self):
        world, steps = self.world, self.trusted()
        if world.run.head.direction is UNDO:
            assert not any(step.irreversible and world.happened(step.name) for step in steps)
        for place, step in enumerate(steps):
            if (step.name, UNDO) in world.run.calls:
                assert world.happened(step.name)
                assert all(world.happened(s.name) == world.happened(s.name, UNDO) for s in steps[place + 1 :])

    def what_the_run_takes_for_known_is_true(self):
        trusted = {step.name for step in self.trusted()}
        for (step, way), call in self.world.run.calls.items():
            if step in trusted and (call.outcome is Outcome.DONE or call.outcome in NOT_DONE):
                assert self.world.happened(step, way) == (call.outcome is Outcome.DONE)
        assert not [flag for flag in self.world.run.head.flags for step in trusted if f'"{step}"' in flag]

    def end_states_are_honest_and_last(self):
        world, head = self.world, self.world.run.head
        assert self.final in (None, head.status)
        self.final = head.status if head.status in FINAL else None
        assert head.status in AT_REST or head.wake_at is not None
        for step in self.trusted():
            done, undone = world.happened(step.name), world.happened(step.name, UNDO)
            assert head.status is not Status.COMPLETED or (done and not undone)
            assert head.status is not Status.COMPENSATED or done == undone

    @invariant()
    def check_promises(self):
        self.effects_happen_once_and_in_order()
        self.only_done_steps_are_undone_in_reverse_and_never_past_an_irreversible_one()
        self.what_the_run_takes_for_known_is_true()
        self.end_states_are_honest_and_last()

    def teardown(self):
        """Once the faults end, the run comes to rest, and a person can always bring it to an end."""
        if self.world is None:
            return
        for _ in range(20):
            self.world.calm_down()
            self.check_promises()
            if self.final:
                return event(f"{self.final}{', flagged' if self.world.run.head.flags else ''}")
            assert self.world.run.head.status is Status.STOPPED
            self.person_resolves() if self.in_doubt() else self.world.orchestrate(self.action(Verb.RETRY))
        raise AssertionError(f"no end: {self.world.run}")


class Mistakes(Promises):
    """The person in this machine guesses. Every other step must still keep the promises."""

    @initialize(world=worlds(), done=st.integers(0, 2), behaviour=st.none() | behaviours, guess=st.booleans())
    def start(self, world, done, behaviour, guess):
        super().start(world, done, behaviour, settles=1)
        self.guesses = {}
        if self.in_doubt():
            self.person_guesses(guess)

    @precondition(Promises.in_doubt)
    @rule(done=st.booleans())
    def person_guesses(self, done):
        call = self.world.run.call
        self.lies.add(call.step)
        self.guesses[call.step, call.direction, call.round] = done
        self.resolve(done)

    @invariant()
    def check_promises(self):
        super().check_promises()
        self.contradicted_guess_is_flagged()

    def contradicted_guess_is_flagged(self):
        run = self.world.run
        for (step, way, number), done in self.guesses.items():
            if run.calls[step, way].round == number:  # A retry withdraws "not done".
                heard = {(o, n) for s, w, o, n in self.world.heard if (s, w) == (step, way)}
                if (Outcome.FAILED, number) in heard if done else any(o is Outcome.DONE for o, _ in heard):
                    assert any(f'"{step}"' in flag for flag in run.head.flags)


def case_of(machine, examples):
    case = seed(EXAMPLES)(machine).TestCase
    # Shrinking one of these histories takes longer than a test may.
    case.settings = settings(
        max_examples=examples, stateful_step_count=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    return case


TestPromises = case_of(Promises, EXAMPLES)
TestMistakes = case_of(Mistakes, EXAMPLES // 2)
