"""The test kit's simulator with two workers and two orchestrators, moved one step at a time by a state machine.

Every handler pauses before it is called, until `go_on` says how it behaves. Each method returns once every task of
every process has ended or is waiting.
"""

import asyncio
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from sagaflow import InvalidInput
from sagaflow.core.protocol.messages import Command, Event, Reply, Start
from sagaflow.testing import World
from sagaflow.testing.simulator.broker import Delivery
from sagaflow.testing.simulator.link import Trouble
from sagaflow.testing.simulator.process import Point, current_process
from sagaflow.testing.simulator.rest import RestDetector
from sagaflow.testing.world import NO_LOG
from tests.promises.participants import Service, app_for


class Mishap(NamedTuple):
    """What befalls a process during one step."""

    dies_at: Point | None = None
    pauses_at: Point | None = None
    trouble: Trouble | None = None


NOTHING = Mishap()


class Sandbox(World):
    _log = NO_LOG

    def __init__(self, saga, **handlers):
        self.saga, self.service = saga, Service()
        super().__init__(app_for(saga, self.service, **handlers), now=datetime(2030, 1, 1, tzinfo=UTC))
        self.cluster, self.broker, self.history = self._cluster, self._broker, self._history
        self.auditor, self.ready, self.records = self._auditor, self._broker.ready, self._history.runs
        self.workers, self.orchestrators = [], []
        self.starts, self.delivered = [], []
        self.heard = []
        """The replies that an orchestrator has applied."""
        self.refuses_inputs = False
        # A full lane would make a worker sleep in real time.
        self.cluster.resources.concurrency = self.cluster.resources.connections = 1000
        self.auditor.watch()
        for owner in self._app.participants.values():
            owner.handlers = {key: replace(one, step=self._picky(one.step)) for key, one in owner.handlers.items()}

    def _picky(self, step):
        """A copy of the step whose input does not fit while `refuses_inputs` is set, as after a bad deploy."""

        def decode(*arguments):
            if self.refuses_inputs:
                raise InvalidInput("the input does not fit")
            return step.input.decode(*arguments)

        picky = copy(step)
        vars(picky)["input"] = copy(step.input)
        picky.input.decode = decode
        return picky

    async def open(self, *, has_orchestrator=True):
        await self.cluster.open()
        self.workers = [await self.cluster.start_worker() for _ in range(2)]
        if has_orchestrator:
            self.start_orchestrators()

    def start_orchestrators(self):
        self.orchestrators = [self.cluster.start_orchestrator() for _ in range(2)]

    async def start(self, n):
        choreographed = bool(self.saga.plan.choreographed)
        self.starts.append(Start(saga="order", id=f"o{len(self.starts)}", input={"n": n}, choreographed=choreographed))
        await self.send(self.starts[-1])

    # Processes

    @property
    def processes(self):
        return [*self.workers, *self.orchestrators]

    async def settle(self):
        """Let every task run as far as it can, and then replace the processes that have died."""
        await asyncio.sleep(0)
        # Nothing here waits for I/O or for real time, so the loop is idle when it has no callback to run.
        while asyncio.get_running_loop()._ready:  # noqa: ASYNC110
            await asyncio.sleep(0)
        for process in self.processes:
            process.raise_error()
        self.workers = [one if one.is_alive else await self.cluster.start_worker() for one in self.workers]
        self.orchestrators = [one if one.is_alive else self.cluster.start_orchestrator() for one in self.orchestrators]

    @contextmanager
    def suffering(self, process, mishap):
        """A publish that gets no confirm meanwhile goes on waiting afterwards."""
        process.dies_at, process.pauses_at = {mishap.dies_at}, {mishap.pauses_at}
        process.link.trouble = mishap.trouble
        yield
        process.dies_at, process.pauses_at, process.link.trouble = set(), set(), None

    async def reconnect(self):
        for process in self.processes:
            process.link.recover()
        await self.settle()

    # Messages

    def deliverable(self):
        return [one for one in self.ready if self.orchestrators or one.is_for_worker]

    def take(self, kind):
        """Take the messages of that kind out of the broker, to hold them up."""
        taken = [one for one in self.ready if isinstance(one.envelope, kind)]
        for one in taken:
            self.ready.remove(one)
        return taken

    async def send(self, envelope, at=0, mishap=NOTHING):
        """Publish a client's message, and deliver it ahead of the others."""
        self.broker.accept(envelope)
        if self.ready[-1] in self.deliverable():
            await self.deliver([self.ready[-1]], at, mishap)

    async def deliver(self, deliveries, at=0, mishap=NOTHING):
        """Give them to worker or orchestrator number `at`, all at once."""
        process = (self.workers if deliveries[0].is_for_worker else self.orchestrators)[at]
        with self.suffering(process, mishap):
            for delivery in deliveries:
                if delivery in self.ready:
                    self.ready.remove(delivery)
                self.delivered.append(delivery.envelope)
                task = process.take(delivery)
                if isinstance(reply := delivery.envelope, Reply):
                    task.add_done_callback(lambda task, reply=reply: task.cancelled() or self.heard.append(reply))
            await self.settle()

    async def deliver_again(self, envelope, at=0):
        if (delivery := Delivery(envelope)).is_for_worker or self.orchestrators:
            await self.deliver([delivery], at)

    async def flush(self, at=0, mishap=NOTHING, *, cut_off=False):
        """Deliver everything, and all that it leads to. If the workers are cut off, their commands stay queued.

        The mishap befalls an orchestrator each time that it gets a message for the first time.
        """
        for _ in range(1000):
            waiting = [one for one in self.deliverable() if not (cut_off and isinstance(one.envelope, Command))]
            if not waiting:
                return
            is_spared = waiting[0].is_for_worker or waiting[0].redelivered
            await self.deliver(waiting[:1], at, NOTHING if is_spared else mishap)
        raise AssertionError(f"messages without end: {self.ready}")

    def replay_dead_letters(self):
        for letter in [letter for letter in self.dead_letters if isinstance(letter[0], Event)]:
            self.dead_letters.remove(letter)
            self.broker.accept(letter[0])

    # Handlers

    async def _around(self, handler, arguments):
        worker, ctx = current_process.get(), arguments[-1]
        ctx.behaviour, then = await worker.pause(ctx)
        try:
            result = await super()._around(handler, arguments)
        finally:
            if then == "pauses":
                await worker.pause("after its handler")
            elif then == "dies":
                await worker.die()
        if ctx.behaviour == "raise_after_effect":
            raise TimeoutError("the service's answer was lost")
        return result

    def pauses(self):
        return [pause for process in self.processes for pause in process.pauses]

    async def go_on(self, pause, behaviour="succeed", then=None, mishap=NOTHING):
        """Resume a task. If it is about to call a handler, `then` says whether it "pauses" or "dies" afterwards."""
        with self.suffering(pause.process, mishap):
            pause.resume((behaviour, then))
            await self.settle()

    async def finish_work(self, behaviour="succeed", *, but=()):
        while waiting := [pause for pause in self.pauses() if pause not in but]:
            await self.go_on(waiting[0], behaviour)

    async def work(self, behaviour, at=0, *, but=()):
        """Deliver everything, and let the handlers that this leads to end in that way."""
        self.refuses_inputs = behaviour == "bad_input"
        await self.flush(at)
        self.refuses_inputs = False
        await self.finish_work(behaviour, but=but)

    # Time

    async def poll(self, at=0, mishap=NOTHING):
        """Worker and orchestrator number `at` look for what is due."""
        for process in self.processes:
            process.link.time_out()
        await self.settle()
        if due := await self.workers[at].due():
            await self.deliver(due, at, mishap)
        if self.orchestrators:
            with self.suffering(self.orchestrators[at], mishap):
                self.orchestrators[at].poll()
                await self.settle()

    async def tick(self, at=0):
        """Go on to the next timer."""
        await self._remove_confirmed()
        self.cluster.now = await self.cluster.next_wake(self.cluster.now) or self.cluster.now
        await self.poll(at)

    async def _remove_confirmed(self):
        for orchestrator in self.orchestrators:
            await orchestrator.pipeline.relay.remove_confirmed()

    async def calm_down(self):
        """With no more faults, everything must come to rest by itself."""
        rest = RestDetector(self.cluster)
        await self.reconnect()
        for _ in range(500):
            await self.work("succeed")
            if self.deliverable():
                continue
            entries = self.history.entries
            await self.poll()  # No timer stands for a lock that has come free.
            if self.deliverable() or self.pauses() or self.history.entries > entries:
                continue
            await self._remove_confirmed()
            if (moment := await rest.next_moment(self.history.entries)) is None:
                return
            self.cluster.now = moment
        raise AssertionError(f"no rest: {[run.head for run in self.records.values()]}")
