"""A state machine whose rules are the things that the broker, processes, time and people may do to a deployment."""

import asyncio
import sys
from functools import wraps
from itertools import count

from hypothesis import event, note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sagaflow import Context
from sagaflow.core.inbox.leases import LEASE
from sagaflow.core.protocol.keys import idempotency_key, record_key
from sagaflow.core.protocol.messages import Action, Command, Reply, Verb, key_of
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.status import FINAL, IN_DOUBT, Status
from sagaflow.testing.simulator.link import Trouble
from sagaflow.testing.simulator.process import Point
from tests.core.driver import RESULT
from tests.promises.generated import Inspector
from tests.promises.participants import BEHAVIOURS
from tests.promises.sandbox import NOTHING, Mishap, Sandbox

MISHAPS = [
    *(Mishap(dies_at=point) for point in (*Point, Point.BEFORE_PUBLISH)),
    *(Mishap(pauses_at=point) for point in Point if point is not Point.BEFORE_PUBLISH),
    *(Mishap(trouble=trouble) for trouble in Trouble),
]

pick = st.integers(0, 7)
either = st.sampled_from([0, 0, 1])
"""Which of the two workers, or of the two orchestrators."""
rarely = st.sampled_from([False, False, False, True])
mishaps = st.sampled_from([NOTHING] * len(MISHAPS) + MISHAPS)
behaviours = st.sampled_from(["succeed"] * 3 + ["fail", "raise_after_effect", *BEHAVIOURS])
verbs = st.sampled_from([Verb.RETRY, Verb.SETTLE, Verb.CANCEL] * 4 + [Verb.RETRY] * 4 + [Verb.ABANDON])


def choose(items, index):
    return items[-1 - index % len(items)]


def in_loop(method):
    """Hypothesis calls plain functions, so this runs the coroutine in the event loop of its machine."""

    @wraps(method)
    def run(self, *args, **kwargs):
        return self.loop.run_until_complete(method(self, *args, **kwargs))

    return run


class Machine(RuleBasedStateMachine):
    """The person in this machine resolves truthfully."""

    world = None

    def __init__(self):
        super().__init__()
        self.loop, self.actions, self.requests = asyncio.new_event_loop(), [], count(1)

    async def begin(self, deployment, inputs=(0,), *, has_orchestrator=True):
        saga, handlers = deployment
        self.world = world = Sandbox(saga, **handlers)
        self.inspector = Inspector(world)
        note(repr(([each.plan for each in world.cluster.app.all_sagas()], handlers)))
        await world.open(has_orchestrator=has_orchestrator)
        for n in inputs:
            await world.start(n)

    async def head_start(self, done, behaviour, settles):
        """Chance alone seldom pauses a worker past its lease and then settles, so many histories begin there."""
        await self.progress(["succeed"] * min(done, len(self.world.saga.plan.groups) - 1))
        for _ in range(settles):
            await self.start_work(behaviour)
            self.world.cluster.now += LEASE
            for run in self.live():
                await self.act(run, Verb.SETTLE)
            await self.world.flush(at=1)

    # The broker

    @precondition(lambda self: self.world.deliverable())
    @rule(index=pick, at=either, mishap=mishaps, is_lost=rarely)
    @in_loop
    async def one_message(self, index, at, mishap, is_lost):
        """Only a message that a timer or a client would send again can be lost, and the timers need an orchestrator."""
        world = self.world
        delivery = choose(world.deliverable(), index)
        is_event = isinstance(delivery.envelope, Command) and delivery.envelope.event
        if is_lost and world.orchestrators and not is_event:
            world.ready.remove(delivery)
        else:
            await world.deliver([delivery], at, mishap)

    @precondition(lambda self: self.world.delivered)
    @rule(index=st.integers(0, 30), at=either)
    @in_loop
    async def old_message_again(self, index, at):
        await self.world.deliver_again(choose(self.world.delivered, index), at)

    @rule(at=either)
    @in_loop
    async def every_old_command_again(self, at):
        """One old message, picked by chance, is seldom of a round that has since been followed by another."""
        for command in self.old_commands():
            await self.world.deliver_again(command, at)

    def old_commands(self):
        commands = [one for one in self.world.delivered if isinstance(one, Command)]
        return list({(key_of(one), one.round, one.settle): one for one in commands}.values())[-8:]

    @precondition(lambda self: self.world.orchestrators)
    @rule(at=either, mishap=mishaps)
    @in_loop
    async def replies_in_one_batch(self, at, mishap):
        await self.deliver_replies(at, mishap)

    async def deliver_replies(self, at=0, mishap=NOTHING):
        if replies := self.world.take(Reply):
            await self.world.deliver(replies, at, mishap)

    @precondition(lambda self: self.world.pauses())
    @rule(index=pick, comes_back=st.sampled_from([True, True, False]))
    @in_loop
    async def channel_drops(self, index, comes_back):
        await self.drop_channel(choose(self.world.pauses(), index).process, comes_back)

    async def drop_channel(self, process, comes_back):
        """The process goes on working. If it `comes_back` before any other consumer, it gets the same messages."""
        world = self.world
        if (again := process.drop_channel()) and comes_back:
            await world.deliver(again, world.processes.index(process) % 2)

    @rule()
    @in_loop
    async def broker_confirms_again(self):
        await self.world.reconnect()

    @rule(behaviours=st.lists(behaviours, min_size=1, max_size=3), at=either)
    @in_loop
    async def ordinary_progress(self, behaviours, at):
        await self.progress(behaviours, at)

    @rule(
        behaviours=st.lists(behaviours, min_size=1, max_size=3), at=either, of_worker=mishaps, of_orchestrator=mishaps
    )
    @in_loop
    async def troubled_progress(self, behaviours, at, of_worker, of_orchestrator):
        """The same mishap comes at each step, so it also meets the rare ones, such as the step that ends the run."""
        world = self.world
        for behaviour in behaviours:
            await world.flush(at)
            if waiting := self.before_handlers():
                await world.go_on(waiting[-1], behaviour, mishap=of_worker)
            await world.flush(at, of_orchestrator)

    async def progress(self, behaviours, at=0):
        """Tasks that were paused before stay paused."""
        world, paused = self.world, self.world.pauses()
        for behaviour in behaviours:
            if not world.deliverable():
                await world.tick(at)
            await world.work(behaviour, at, but=paused)

    # Processes

    @rule(behaviour=st.none() | behaviours, at=either)
    @in_loop
    async def worker_starts_and_pauses(self, behaviour, at):
        await self.start_work(behaviour, at)

    async def start_work(self, behaviour, at=0):
        """It pauses before its handler, or after it if there is a behaviour."""
        await self.world.flush(at)
        if behaviour and (waiting := self.before_handlers()):
            await self.world.go_on(waiting[-1], behaviour, "pauses")

    def before_handlers(self):
        return [pause for pause in self.world.pauses() if isinstance(pause.subject, Context)]

    @precondition(lambda self: self.world.pauses())
    @rule(index=pick, behaviour=behaviours, then=st.sampled_from([None] * 5 + ["dies"]), mishap=mishaps)
    @in_loop
    async def paused_task_goes_on(self, index, behaviour, then, mishap):
        await self.world.go_on(choose(self.world.pauses(), index), behaviour, then, mishap)

    @rule(index=pick)
    @in_loop
    async def process_dies(self, index):
        busy = [process for process in self.world.processes if process.is_busy]
        choose(busy or self.world.processes, index).kill()
        await self.world.settle()

    @precondition(lambda self: self.world.pauses())
    @rule(seconds=st.sampled_from([3, 3, 30, 400]), heartbeat=rarely, mishap=mishaps)
    @in_loop
    async def workers_renew(self, seconds, heartbeat, mishap):
        """A worker renews its leases only here. Whenever else time passes, it is frozen."""
        world = self.world
        world.cluster.now += seconds
        for pause in self.before_handlers() if heartbeat else ():
            pause.subject.heartbeat()
        for worker in world.workers:
            with world.suffering(worker, mishap):
                for execution in worker.dispatcher.to_keep_alive():
                    worker.spawn(execution.keep_alive())
                await world.settle()

    # Time

    @rule(seconds=st.sampled_from([1, LEASE, 100]), at=either, mishap=mishaps)
    @in_loop
    async def time_jumps(self, seconds, at, mishap):
        self.world.cluster.now += seconds
        await self.world.poll(at, mishap)

    @rule(ticks=st.integers(1, 6), at=either, cut_off=st.booleans())
    @in_loop
    async def time_passes(self, ticks, at, cut_off):
        for _ in range(ticks):
            await self.world.tick(at)
            await self.world.flush(at, cut_off=cut_off)

    # A person

    def live(self):
        return [run for run in self.world.records.values() if run.head.status not in FINAL]

    def stopped(self):
        return [run for run in self.world.records.values() if run.head.status is Status.STOPPED]

    def doubts(self):
        calls = [(run, run.calls[name, run.head.direction]) for run in self.stopped() for name in run.head.ended]
        return [(run, call) for run, call in calls if call.outcome in IN_DOUBT]

    def waits(self):
        return [(run, step.name) for run in self.live() for step in run.origin.plan.steps if step.kind is Kind.WAIT]

    async def act(self, run, verb, *, delayed=False, at=0, mishap=NOTHING, **fields):
        stop = run.head.stops if run.head.status is Status.STOPPED else None
        about = {"saga": run.origin.saga, "id": run.origin.id, "request": f"q{next(self.requests)}"}
        self.actions.append(Action(**about, verb=verb, by="ann", stop=stop, **fields))
        if not delayed:
            await self.world.send(self.actions[-1], at, mishap)

    @precondition(stopped)
    @rule(index=pick, verb=verbs, at=either, mishap=mishaps)
    @in_loop
    async def person_answers_a_stop(self, index, verb, at, mishap):
        await self.act(choose(self.stopped(), index), verb, at=at, mishap=mishap)

    @precondition(stopped)
    @rule(index=pick, step=pick, mishap=mishaps)
    @in_loop
    async def person_corrects_an_input(self, index, step, mishap):
        """The input is the same, so that the oracles still know the call. Only the rules may judge that it is safe."""
        run = choose(self.stopped(), index)
        names = [*run.head.ended, *run.head.flights]
        if names := [name for name in names if run.origin.plan.find(name).kind in (Kind.STEP, Kind.CHILD)]:
            name = choose(names, step)
            await self.act(run, Verb.RETRY, step=name, input=run.input_of(name).data, mishap=mishap)

    @precondition(lambda self: self.world.records)
    @rule(index=pick, verb=verbs, delayed=st.booleans(), mishap=mishaps)
    @in_loop
    async def person_acts_at_any_time(self, index, verb, delayed, mishap):
        await self.act(choose(list(self.world.records.values()), index), verb, delayed=delayed, mishap=mishap)

    @precondition(lambda self: self.actions)
    @rule(index=pick, at=either)
    @in_loop
    async def old_action_arrives(self, index, at):
        await self.arrive_late(choose(self.actions, index), at)

    @precondition(stopped)
    @rule(index=pick, verb=verbs, behaviour=behaviours, at=either)
    @in_loop
    async def two_people_answer_one_stop(self, index, verb, behaviour, at):
        """The slower one's action arrives after the other's retry, when the run may have stopped again."""
        run = choose(self.stopped(), index)
        await self.act(run, verb, delayed=True)
        slower = self.actions[-1]
        await self.act(run, Verb.RETRY)
        await self.progress([behaviour])
        await self.world.flush()
        await self.arrive_late(slower, at)

    async def arrive_late(self, action, at):
        before = self.world.records[action.id]
        await self.world.send(action, at)
        if action.stop not in (None, before.head.stops) and action.verb is not Verb.SIGNAL:
            assert self.world.records[action.id] is before, "an action for an earlier stop moved the run"

    @precondition(waits)
    @rule(index=pick, no=rarely, mishap=mishaps)
    @in_loop
    async def person_signals(self, index, no, mishap):
        run, name = choose(self.waits(), index)
        await self.act(run, Verb.SIGNAL, step=name, result={"ok": not no}, mishap=mishap)

    @precondition(doubts)
    @rule(index=pick)
    @in_loop
    async def person_resolves(self, index):
        await self.resolve(*choose(self.doubts(), index))

    async def resolve(self, run, call):
        """To be sure of "not done", the person makes the key unusable, since a paused worker may be about to use it."""
        world, key = self.world, record_key(run.origin.uid, call.step, call.direction)
        ((record, _),) = await world.cluster.inbox.read([key])
        world.service.dead |= {idempotency_key(key, record.failed_round)} - world.service.applied
        done = bool(world.history.ledger.effects_for[run.origin.id, call.step, call.direction])
        await self.resolve_as(run, call, done)

    async def resolve_as(self, run, call, done):
        result = RESULT if done and call.direction == "do" else None
        await self.act(run, Verb.RESOLVE, step=call.step, done=done, result=result)

    # The promises

    def judge(self, problems):
        assert not problems, problems[0]

    async def own_problems(self):
        """What the test kit's auditor cannot know."""
        return await self.inspector.check()

    @invariant()
    @in_loop
    async def promises_hold(self):
        self.judge([*self.world.auditor.at_any_time(), *await self.own_problems()])

    def teardown(self):
        try:
            if self.world and not sys.exc_info()[1]:  # A history that has failed, or was cut short, is not finished.
                self.loop.run_until_complete(self.bring_to_an_end())
        finally:
            if self.world:
                self.loop.run_until_complete(self.world.cluster.close())
            self.loop.close()

    async def bring_to_an_end(self):
        """Once the faults end, every run comes to rest, and a person can always bring it to an end."""
        world = self.world
        if not world.orchestrators:
            await world.calm_down()
            self.judge([problem async for problem in world.auditor.at_rest(has_orchestrator=False)])
            world.start_orchestrators()
        world.broker.client.send(start for start in world.starts if start.id not in world.records)
        for attempt in range(40):
            await world.calm_down()
            self.judge([problem async for problem in world.auditor.at_rest()] + await self.own_problems())
            world.replay_dead_letters()
            if not self.live() and not world.ready:
                self.judge([problem async for problem in world.auditor.in_the_end({})])
                return event(" ".join(sorted({run.head.status for run in world.records.values()})))
            for run, name in self.waits():
                await self.act(run, Verb.SIGNAL, step=name, result={"ok": True})
            if doubts := self.doubts():
                await self.resolve(*doubts[-1])
            elif stopped := self.stopped():
                # A child may always outlast its own time limit. Then no retry helps it, or any run above it.
                is_hopeless = attempt > 10 and any(run.head.failure.code == "timeout" for run in stopped)
                give_up = Verb.ABANDON if stopped[0].head.cancel else Verb.CANCEL
                await self.act(stopped[0], give_up if is_hopeless else Verb.RETRY)
        raise AssertionError(f"no end: {[run.head for run in self.live()]}")
