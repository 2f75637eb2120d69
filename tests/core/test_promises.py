"""The promises, held over generated sagas while messages, processes and people misbehave.

For a longer search, set SAGAFLOW_TEST_EXAMPLES. Each number gives a different, repeatable sample.
"""

import os

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from sagaflow import App
from sagaflow.core.protocol.messages import Command, Verb
from sagaflow.core.protocol.status import Direction, Outcome
from tests.core.driver import RESULT
from tests.core.sagas import CHAINED, KEYS, LANGUAGE, PLAIN, sagas
from tests.core.system import System, behaviours, choose, pick, rarely, verbs
from tests.core.world import World

EXAMPLES = int(os.environ.get("SAGAFLOW_TEST_EXAMPLES", "150"))


@st.composite
def worlds(draw, kinds, **options):
    saga = draw(sagas(kinds, **options))
    contracts = sorted({step.contract for each in App(sagas=[saga]).all_sagas() for step in each.plan.steps})
    transactional = {(contract, way) for contract in contracts for way in Direction if draw(rarely)}
    return World(saga, transactional, {contract for contract in contracts if draw(rarely)})


opening = {"done": st.integers(0, 2), "behaviour": st.none() | behaviours, "settles": st.integers(0, 2)}


class Steps(System):
    @initialize(world=worlds(PLAIN), **opening)
    def start(self, world, **opening):
        self.begin(world)
        self.head_start(**opening)


class Language(System):
    @initialize(world=worlds(LANGUAGE), **opening)
    def start(self, world, **opening):
        self.begin(world)
        self.head_start(**opening)


class Locks(System):
    inputs = st.lists(st.integers(0, len(KEYS) - 1), min_size=3, max_size=4)

    @initialize(world=worlds(PLAIN + LANGUAGE, locking=True, most=2), inputs=inputs, **opening)
    def start(self, world, inputs, **opening):
        self.begin(world, inputs)
        self.head_start(**opening)

    @precondition(System.stopped)
    @rule(index=pick)
    def retry_meets_old_grants(self, index):
        self.world.flush()
        for run in self.stopped()[index % 2 :]:
            self.act(run, Verb.RETRY)
        for grant in [message for message in self.world.past if isinstance(message, tuple)]:
            self.world.deliver(grant)


race = {
    "behaviours": st.lists(st.sampled_from(["succeed", "fail", "bad_input"]) | behaviours, min_size=1, max_size=3),
    "stop_first": st.sampled_from([True, True, False]),
    "verb": st.sampled_from([Verb.RETRY, Verb.CANCEL, None]) | verbs,
}


class Chains(System):
    """Once the orchestrator has taken a run over it is like any other, so most histories begin with a race."""

    @initialize(
        world=worlds(CHAINED, mode="choreographed"),
        how=st.sampled_from(["race", "race", "alone", "settle"]),
        race=st.fixed_dictionaries(race),
        **opening,
    )
    def start(self, world, how, race, done, behaviour, settles):
        world.listening = how != "alone"
        self.begin(world)
        self.head_start(done, behaviour, settles if how == "settle" else 0)
        if how == "race":
            self.replies_in_one_batch(0)
            self.chain_runs_ahead_of_the_record(**race)

    @precondition(lambda self: not self.world.listening)
    @rule(now=rarely)
    def orchestrator_is_started(self, now):
        if now:
            self.world.listen()

    @rule(**race)
    def chain_runs_ahead_of_the_record(self, behaviours, stop_first, verb):
        """Its hops are held up, so deadlines and people act on a record that is out of date."""
        world, hops = self.world, []
        for behaviour in behaviours:
            queued, world.network = world.network, []
            for message in queued:
                world.deliver(message) if isinstance(message, Command) else hops.append(message)
            world.finish_work(behaviour)
        hops, world.network = hops + world.network, []
        for _ in range(6 * stop_first):
            if not self.stopped():
                self.time_passes(1, cut_off=True)
        for run in self.live() if verb else ():
            self.act(run, verb)
        world.network += reversed(hops)


class Mistakes(System):
    """The person in this machine guesses. Every other step must still keep the promises."""

    @initialize(world=worlds(PLAIN), done=opening["done"], behaviour=opening["behaviour"], guess=st.booleans())
    def start(self, world, done, behaviour, guess):
        self.guesses = {}
        self.begin(world)
        self.head_start(done, behaviour, settles=1)
        if self.doubts():
            self.person_guesses(0, guess)

    @precondition(System.doubts)
    @rule(index=pick, done=st.booleans())
    def person_guesses(self, index, done):
        run, call = choose(self.doubts(), index)
        self.auditor.lies.add((run.origin.id, call.step))
        self.guesses[run.origin.id, call.step, call.direction, call.round] = done
        self.act(run, Verb.RESOLVE, step=call.step, done=done, result=RESULT)

    @invariant()
    def check_promises(self):
        """A guess that a participant contradicts is flagged."""
        super().check_promises()
        for (id, step, way, number), done in self.guesses.items():
            run = self.world.runs[id]
            if run.calls[step, way].round == number:  # A retry withdraws "not done".
                heard = {(outcome, n) for *about, outcome, n in self.world.heard if about == [id, step, way]}
                if (Outcome.FAILED, number) in heard if done else any(o is Outcome.DONE for o, _ in heard):
                    assert any(f'"{step}"' in flag for flag in run.head.flags)


def case_of(machine, examples):
    case = seed(EXAMPLES)(machine).TestCase
    # Shrinking one of these histories takes longer than a test may.
    case.settings = settings(
        max_examples=examples, stateful_step_count=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    return case


TestSteps = case_of(Steps, EXAMPLES * 2 // 3)
TestLanguage = case_of(Language, EXAMPLES)
TestLocks = case_of(Locks, EXAMPLES // 2)
TestChains = case_of(Chains, EXAMPLES)
TestMistakes = case_of(Mistakes, EXAMPLES // 2)
