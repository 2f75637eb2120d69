"""One state machine for each part of the framework. They differ in their sagas, and in how their histories begin."""

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule, run_state_machine_as_test

from sagaflow.core.engine.rules import Grant
from sagaflow.core.protocol.messages import Command, Verb
from sagaflow.core.protocol.status import Outcome
from sagaflow.testing.simulator.process import Point
from tests.promises.machine import Machine, behaviours, choose, in_loop, mishaps, pick, rarely, verbs
from tests.promises.participants import EVENTS, steps_of
from tests.promises.sagas import CHOREOGRAPHED, KEYS, LANGUAGE, PLAIN, sagas
from tests.promises.sandbox import Mishap


def run_machine(machine, examples, *, sample):
    """The same `sample` gives the same histories. They are not shrunk, because that takes longer than a test may."""
    options = settings(
        max_examples=examples,
        stateful_step_count=40,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(sample)(machine), settings=options)


@st.composite
def deployments(draw, kinds, *, events=False, transactions=rarely, **options):
    """A saga, and the options of `app_for` for its handlers."""
    saga = draw(sagas(kinds, **options))
    contracts = sorted(step.contract for step in steps_of(saga))
    handlers = [(contract, role) for contract in contracts for role in ("action", "compensation")]
    return saga, {
        "transactional": [one for one in (*handlers, *(EVENTS if events else ())) if draw(transactions)],
        "reconciling": [contract for contract in contracts if draw(rarely)],
        "events": events,
    }


opening = {"done": st.integers(0, 2), "behaviour": st.none() | behaviours, "settles": st.integers(0, 2)}


class Steps(Machine):
    @initialize(deployment=deployments(PLAIN), **opening)
    @in_loop
    async def start(self, deployment, done, behaviour, settles):
        await self.begin(deployment)
        await self.head_start(done, behaviour, settles)

    @rule(behaviour=st.just("succeed") | behaviours)
    @in_loop
    async def reply_is_held_up_until_after_a_retry(self, behaviour):
        """The next round then meets an inbox record that already has an outcome."""
        world = self.world
        await world.work(behaviour)
        held = world.take(object)
        for _ in range(6):
            if not self.stopped():
                await world.tick()
                await world.flush(cut_off=True)
        held += world.take(object)
        for run in self.stopped():
            await self.act(run, Verb.RETRY)
        await world.work("succeed")
        world.ready.extend(held)


class Language(Machine):
    @initialize(deployment=deployments(LANGUAGE), **opening)
    @in_loop
    async def start(self, deployment, done, behaviour, settles):
        await self.begin(deployment)
        await self.head_start(done, behaviour, settles)


class Locks(Machine):
    inputs = st.lists(st.integers(0, len(KEYS) - 1), min_size=3, max_size=4)

    @initialize(deployment=deployments(PLAIN + LANGUAGE, locking=True, most=2), inputs=inputs, **opening)
    @in_loop
    async def start(self, deployment, inputs, done, behaviour, settles):
        self.grants = {}
        await self.begin(deployment, inputs)
        self.note_places_in_line()
        await self.head_start(done, behaviour, settles)

    @invariant()
    def note_places_in_line(self):
        for id, run in self.world.records.items():
            self.grants |= {(id, lock.epoch): run.origin.saga for lock in run.head.locks or ()}

    def parents(self):
        return [run for run in self.live() if run.head.locks and self.world.history.descendants(run)]

    @precondition(parents)
    @rule(index=pick, mishap=mishaps)
    @in_loop
    async def person_abandons_a_parent(self, index, mishap):
        await self.act(choose(self.parents(), index), Verb.ABANDON, mishap=mishap)

    @precondition(Machine.stopped)
    @rule(index=pick)
    @in_loop
    async def retry_meets_old_grants(self, index):
        """An orchestrator may act on a grant that it read long ago, for a place that the run has since given up."""
        world = self.world
        await world.flush()
        for run in self.stopped()[index % 2 :]:
            await self.act(run, Verb.RETRY)
        old = [(saga, id, Grant(n)) for (id, n), saga in self.grants.items() if n != world.records[id].head.queued]
        world.orchestrators[1].pipeline._submit_own(old)
        await world.settle()


race = {
    "behaviours": st.lists(st.sampled_from(["succeed", "fail", "bad_input"]) | behaviours, min_size=1, max_size=3),
    "stop_first": st.sampled_from([True, True, False]),
    "verb": st.sampled_from([Verb.RETRY, Verb.CANCEL, None]) | verbs,
}


class Choreography(Machine):
    """Once the orchestrator has taken a run over it is like any other, so most histories begin with a race."""

    @initialize(
        deployment=deployments(CHOREOGRAPHED, mode="choreographed"),
        how=st.sampled_from(["race", "race", "settle"]),
        race=st.fixed_dictionaries(race),
        **opening,
    )
    @in_loop
    async def start(self, deployment, how, race, done, behaviour, settles):
        await self.begin(deployment)
        await self.head_start(done, behaviour, settles if how == "settle" else 0)
        if how == "race":
            await self.deliver_replies()
            await self.run_ahead(**race)

    @rule(**race)
    @in_loop
    async def participants_run_ahead_of_the_record(self, behaviours, stop_first, verb):
        await self.run_ahead(behaviours, stop_first, verb)

    async def run_ahead(self, behaviours, stop_first, verb):
        """The hops are held up, so deadlines and people act on a record that is out of date."""
        world, held = self.world, []
        for behaviour in behaviours:
            commands = world.take(Command)
            held += world.take(object)
            world.refuses_inputs = behaviour == "bad_input"
            for command in commands:
                await world.deliver([command])
            world.refuses_inputs = False
            await world.finish_work(behaviour)
        held += world.take(object)
        for _ in range(6 * stop_first):
            if not self.stopped():
                await world.tick()
                await world.flush(cut_off=True)
        for run in self.live() if verb else ():
            await self.act(run, verb)
        world.ready.extend(reversed(held))


drop = {
    "index": pick,
    "behaviour": st.just("succeed") | behaviours,
    "then": st.sampled_from([None, None, "dies"]),
    "mishap": st.just(Mishap(dies_at=Point.BEFORE_PUBLISH)) | mishaps,
}


class Redelivery(Machine):
    """For messages that no run's timer would send again. Only the broker and the inbox keep those from being lost."""

    @rule(**drop)
    @in_loop
    async def channel_drops_under_a_handler(self, index, behaviour, then, mishap):
        await self.drop_under_a_handler(index, behaviour, then, mishap)

    async def drop_under_a_handler(self, index, behaviour, then, mishap):
        """Other rules can do the same in three steps, but seldom do so before the handler has ended."""
        await self.world.flush()
        if waiting := self.before_handlers():
            pause = choose(waiting, index)
            await self.drop_channel(pause.process, comes_back=True)
            await self.world.go_on(pause, behaviour, then, mishap)


class NoOrchestrator(Redelivery):
    @initialize(deployment=deployments(CHOREOGRAPHED, mode="choreographed", transactions=st.booleans()))
    @in_loop
    async def start(self, deployment):
        await self.begin(deployment, has_orchestrator=False)

    @precondition(lambda self: not self.world.orchestrators)
    @rule(now=rarely)
    def orchestrator_is_started(self, now):
        if now:
            self.world.start_orchestrators()


class Events(Redelivery):
    """Every action emits an event, whose subscriber emits another. There are subscribers to the run's events too."""

    options = {"events": True, "transactions": st.booleans(), "most": 2}  # noqa: RUF012

    @initialize(
        deployment=deployments(PLAIN, **options) | deployments(CHOREOGRAPHED, mode="choreographed", **options),
        done=st.sampled_from([1, 2, 0]),
        drop=st.none() | st.fixed_dictionaries(drop),
    )
    @in_loop
    async def start(self, deployment, done, drop):
        await self.begin(deployment)
        await self.progress(["succeed"] * done)
        if drop:
            await self.drop_under_a_handler(**drop)

    @precondition(lambda self: self.world.dead_letters)
    @rule()
    def person_replays_dead_letters(self):
        self.world.replay_dead_letters()


class Mistakes(Machine):
    """The person in this machine guesses. Every other step must still keep the promises."""

    @initialize(deployment=deployments(PLAIN), done=opening["done"], behaviour=opening["behaviour"], say=st.booleans())
    @in_loop
    async def start(self, deployment, done, behaviour, say):
        self.guesses = {}
        await self.begin(deployment)
        await self.head_start(done, behaviour, settles=1)
        if self.doubts():
            await self.guess(*self.doubts()[-1], say)

    @precondition(Machine.doubts)
    @rule(index=pick, done=st.booleans())
    @in_loop
    async def person_guesses(self, index, done):
        await self.guess(*choose(self.doubts(), index), done)

    async def guess(self, run, call, done):
        id = run.origin.id
        self.world.auditor.truth.guesses.add((id, call.step))
        await self.resolve_as(run, call, done)
        if self.world.records[id] is not run:  # An orchestrator that is paused has not taken the action yet.
            self.guesses[id, call.step, call.direction, call.round] = done

    async def own_problems(self):
        return [*await super().own_problems(), *self.unflagged_contradictions()]

    def unflagged_contradictions(self):
        for (id, step, way, number), done in self.guesses.items():
            run = self.world.records[id]
            if run.calls[step, way].round != number:  # A retry withdraws "not done".
                continue
            heard = {(r.outcome, r.round) for r in self.world.heard if (r.id, r.step, r.direction) == (id, step, way)}
            is_wrong = (Outcome.FAILED, number) in heard if done else any(one is Outcome.DONE for one, _ in heard)
            if is_wrong and not any(f'"{step}"' in flag for flag in run.head.flags):
                yield f"a participant has contradicted the guess at {step}, and the run is not flagged"
