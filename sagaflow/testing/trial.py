"""One schedule: an app driven to rest, with faults at chosen points.

A point is a message about to be delivered, a handler about to be called, a run that has begun to wait, or a stop
that a person could resolve. Points are numbered as they are met, and everything else is deterministic, so a schedule
is just a few numbers with a fault for each.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Handler
from sagaflow.core.protocol.errors import Failed, SagaflowError
from sagaflow.core.protocol.messages import Action, Answer, Command, Event, Pace, Reply, Start, Verb
from sagaflow.core.protocol.plan import LOCAL
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, Status
from sagaflow.testing import faults
from sagaflow.testing.faults import Fault
from sagaflow.testing.people import People
from sagaflow.testing.simulator.broker import Delivery
from sagaflow.testing.simulator.process import Pause, Point
from sagaflow.testing.simulator.rest import RestDetector, kind_of
from sagaflow.testing.simulator.roles import Worker
from sagaflow.testing.story import Story, about
from sagaflow.testing.world import NO_LOG, World

MOST_EVENTS = 20_000
_AFTER_COMMIT = {Point.BEFORE_PUBLISH, Point.BEFORE_ACK}


class Trial(World):
    _log = NO_LOG  # The logs of thousands of schedules would bury the story of the one that matters.

    def __init__(
        self, app: App, schedule: Mapping[int, Fault], *, freezes: bool, database_url: str | None, now: datetime
    ) -> None:
        super().__init__(app, database_url=database_url, now=now)
        self.points: list[Sequence[Fault]] = []
        """The faults that were possible at each point."""
        self.story = Story(self._roster.name)
        self._schedule = schedule
        self._freezes = freezes
        self._queue = self._broker.ready
        self._people = People(self.story, self._cluster)
        self._rest = RestDetector(self._cluster)
        self._is_at_rest = False
        self._starts: Sequence[Start] = ()
        self._told: dict[str, list[Status]] = {}
        """What the clients of choreographed runs have heard."""
        self._delayed: deque[Delivery] = deque()
        """These are delivered when nothing else is queued."""
        self._last: deque[Delivery] = deque()
        """These are delivered when every run is at rest."""
        self._overdue: dict[str, Delivery] = {}
        """For each run, a message that is held until its deadline has passed. Later commands and replies are lost."""
        self._cancels: dict[str, Action | None] = {}
        """For each run that a person has cancelled, the action if it must be sent again, or else None."""
        self._waits: set[tuple[object, ...]] = set()
        self._frozen: list[Pause] = []
        self._auditor.watch()

    async def run(self, starts: Sequence[Start]) -> dict[str, RunState]:
        """Return every run that there then is, by id."""
        self._starts = starts
        self._told = {start.id: [] for start in starts if start.client}
        self._broker.client.send(starts)
        for _ in range(MOST_EVENTS):
            if self._queue:
                await self._next(self._queue.popleft())
            elif self._delayed:
                await self._try(self._arrives(self._delayed.popleft()))
            elif not await self._move_on():
                self._is_at_rest = True
                break
        return self._runs()

    async def first_problem(self) -> str | None:
        if not self._is_at_rest:
            return f"A promise is broken: the runs are still not at rest after {MOST_EVENTS:,} events."
        return await anext(self._auditor.in_the_end(self._told), None)

    def _runs(self) -> dict[str, RunState]:
        return {id: self._history.runs[id] for id in self._roster.members if id in self._history.runs}

    async def _move_on(self) -> bool:
        """Do the next thing when no message is on its way. Return False if nothing more can happen."""
        runs = self._runs()
        for id in [id for id in self._overdue if id in runs and runs[id].head.status in AT_REST]:
            self._queue.append(self._arrives(self._overdue.pop(id)))
        if action := self._people.attend(runs.values(), self._chooses_to_resolve):
            self._queue.append(Delivery(action))
        if self._queue or await self._poll_for_locks(runs) or await self._cancel_a_wait(runs):
            return True
        if (at := await self._rest.next_moment(len(self.story))) is not None:
            self._cluster.now = at
            await self._wake()
        elif self._overdue:  # The run has no deadline that could pass.
            self._queue.append(self._arrives(self._overdue.pop(next(iter(self._overdue)))))
        elif self._last:
            await self._try(self._arrives(self._last.popleft()))
        elif remedy := self._people.remind(self._starts, self._not_to_repeat()) or self._people.replay(
            self.dead_letters
        ):
            self._broker.accept(remedy)
        elif self._frozen:
            await self._thaw(self._frozen.pop())
        else:
            return False
        return True

    async def _poll_for_locks(self, runs: dict[str, RunState]) -> bool:
        """No timer stands for a lock that has come free. A real orchestrator finds it by polling all the time."""
        entries = self._history.entries
        if any(run.head.queued is not None for run in runs.values()):
            await self._wake()
        return self._history.entries > entries or bool(self._queue)

    def _not_to_repeat(self) -> list[str]:
        """A recorded run's client must hear the outcome without asking again, unless an orchestrator has died."""
        may_lose_answer = Fault.ORCHESTRATOR_DIES in self._schedule.values()
        return [id for id in self._history.runs if self._told.get(id) or not may_lose_answer]

    def _choose(self, possible: Sequence[Fault]) -> Fault | None:
        self.points.append(possible)
        fault = self._schedule.get(len(self.points))
        if fault and fault not in possible:
            raise SagaflowError(
                f'The fault "{fault}" is not possible at point {len(self.points)}. Either the app has changed since '
                "the schedule was found, or its handlers, lifespans or set-up do not behave the same way each time."
            )
        if fault:
            self._people.forget()
        return fault

    def _chooses_to_resolve(self, run: RunState) -> bool:
        """Nobody can know the outcome while a frozen worker is still about to call one of the run's handlers."""
        is_frozen = any(pause.subject == run.origin.id for pause in self._frozen)
        return not is_frozen and self._choose([Fault.RESOLVE]) is not None

    def _on_answer(self, answer: Answer) -> None:
        if answer.run:
            self._told[answer.run.id].append(answer.run.status)

    # Faults of messages

    async def _next(self, delivery: Delivery) -> None:
        envelope = delivery.envelope
        assert not isinstance(envelope, Answer | Event | Pace)
        id = envelope.id
        if delivery.woken or not (possible := faults.of_message(envelope, is_awaited=id in self._told)):
            return await self._try(delivery)
        if id in self._overdue and isinstance(envelope, Command | Reply) and Fault.DEADLINE in possible:
            return None
        if not self._queue and not self._delayed:
            possible.remove(Fault.DELAY)
        if id in self._overdue and Fault.DEADLINE in possible:
            possible.remove(Fault.DEADLINE)
        if Fault.CANCEL in possible and not self._may_cancel(id):
            possible.remove(Fault.CANCEL)
        if fault := self._choose(possible):
            self.story.fault(id, fault, about(envelope) + (" is on its way" if fault is Fault.CANCEL else ""))
        match fault:
            case None:
                await self._try(delivery)
            case Fault.REPEAT:
                self._last.append(delivery)
                await self._try(delivery)
            case Fault.DELAY:
                self._delayed.append(delivery)
            case Fault.ORCHESTRATOR_DIES | Fault.DIE_AFTER_COMMIT:
                (self._worker if delivery.is_for_worker else self._orchestrator).dies_at = _AFTER_COMMIT
                await self._try(delivery)
            case Fault.DEADLINE if isinstance(envelope, Action):
                self._last.append(delivery)
            case Fault.DEADLINE:
                self._overdue[id] = delivery
            case Fault.CANCEL:
                self._queue.appendleft(delivery)
                await self._cancel(id)

    def _arrives(self, delivery: Delivery) -> Delivery:
        assert not isinstance(delivery.envelope, Answer | Event | Pace)
        self.story.tell(delivery.envelope.id, f"{about(delivery.envelope)} arrives, late")
        return delivery

    async def _try(self, delivery: Delivery) -> None:
        await self._deliver(delivery)
        is_replaced = await self._replace_lost_process()
        if not is_replaced and isinstance(delivery.envelope, Reply) and self._cancels.get(delivery.envelope.id):
            await self._cancel(delivery.envelope.id)

    async def _replace_lost_process(self) -> bool:
        """Start a new process in the place of one that has just died or frozen. Return False if none has."""
        if not self._orchestrator.is_alive:
            self._orchestrator = self._cluster.start_orchestrator()
        elif not self._worker.is_alive or self._worker.pauses:
            self._frozen += self._worker.pauses
            self._worker = await self._cluster.start_worker()
        else:
            return False
        return True

    # A person's cancel. If the message is a child's, the person cancels the run at the top.

    def _may_cancel(self, id: str) -> bool:
        return self._roster.members[id].root.id not in self._cancels

    async def _cancel(self, id: str) -> None:
        """A choreography can be ahead of its record. The client then asks until the orchestrator knows the run."""
        root = self._roster.members[id].root
        action = Action(saga=root.saga, id=root.id, verb=Verb.CANCEL, by="a person")
        self._cancels[root.id] = None if root.id in self._history.runs else action
        if self._cancels[root.id]:
            self.story.tell(root.id, "has no record yet, so the cancel is asked for again")
        await self._try(Delivery(action))

    async def _cancel_a_wait(self, runs: dict[str, RunState]) -> bool:
        """A wait for a lock, a signal or the end of a sleep has no message on its way, so it is a point of its own."""
        for id, run in runs.items():
            names = [name for name in run.head.flights if kind_of(run, name) in LOCAL]
            names += [] if run.head.queued is None else ["its locks"]
            if names and (id, *names) not in self._waits and self._may_cancel(id):
                self._waits.add((id, *names))
                if fault := self._choose([Fault.CANCEL]):
                    self.story.fault(id, fault, f"it waits for {' and '.join(names)}")
                    await self._cancel(id)
                    return True
        return False

    # Faults of handlers

    async def _around(self, handler: Handler, arguments: tuple[Any, ...]) -> Any:
        ctx, worker = arguments[-1], self._worker
        fault = self._choose(faults.of_call(handler, may_fail=self._may_fail(handler, ctx), freezes=self._freezes))
        what = ctx.step if handler.role == "action" else f"the {handler.role} of {ctx.step}"
        if fault in (Fault.FAIL, Fault.DIE_BEFORE_EFFECT, Fault.FREEZE):
            self.story.fault(ctx.run_id, fault, what)
            if fault is Fault.FAIL:
                raise Failed("a fault of the explorer's", code="explorer")
            await (worker.pause(ctx.run_id) if fault is Fault.FREEZE else worker.die())
            self.story.tell(ctx.run_id, "the frozen worker wakes")
            fault = None
        number = len(self._ledger.calls)
        try:
            return await super()._around(handler, arguments)
        finally:
            self.story.call(self._ledger.calls[number])
            if fault:
                self.story.fault(ctx.run_id, fault, what)
                if fault is Fault.TIME_OUT:
                    raise TimeoutError("a fault of the explorer's")
                worker.dies_at = self._after_commit(handler)
                if fault is Fault.DIE_AFTER_EFFECT:
                    await worker.die()

    def _after_commit(self, handler: Handler) -> set[Point]:
        return _AFTER_COMMIT

    def _may_fail(self, handler: Handler, ctx: Any) -> bool:
        """An action may fail on its first call, and after an attempt in doubt, of which it knows nothing.

        A subscriber has no run to roll back, so only the second is tried for it.
        """
        is_first = all(call.key != ctx.idempotency_key for call in self._ledger.calls)
        return not ctx.event_id if is_first else not handler.transactional

    async def _thaw(self, pause: Pause) -> None:
        """The frozen worker goes on, and takes the place of the one that stood in for it."""
        assert isinstance(pause.process, Worker)
        self._worker = pause.process
        pause.resume()
        await self._worker.finish()
        await self._replace_lost_process()
