"""One schedule: an app driven to rest, with faults at chosen points.

A point is a message about to be delivered, a handler about to be called, or a run that has begun to wait. Points
are numbered as they are met, and everything else is deterministic, so a schedule is just a few numbers with a
fault for each.
"""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import structlog

from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Handler
from sagaflow.core.protocol.errors import Failed, SagaflowError
from sagaflow.core.protocol.messages import Action, Answer, Command, Envelope, Event, Pace, Reply, Start, Verb
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, MOVING, Status
from sagaflow.testing import faults
from sagaflow.testing.faults import Fault
from sagaflow.testing.lock_promises import overfull
from sagaflow.testing.people import People
from sagaflow.testing.story import Story, about
from sagaflow.testing.world import Post, World

MOST_EVENTS = 20_000


class _Died(BaseException):
    """Not an Exception, so that it passes through the runtime as a death would, with nothing recorded."""


class Trial(World):
    _log = structlog.wrap_logger(structlog.ReturnLogger(), [], structlog.make_filtering_bound_logger("critical")).bind()
    """The story says it better, and thousands of schedules would bury it."""

    def __init__(
        self, app: App, schedule: Mapping[int, Fault], *, freezes: bool, database_url: str | None, now: datetime
    ) -> None:
        super().__init__(app, database_url=database_url, now=now)
        self.points: list[Sequence[Fault]] = []
        """The faults that were possible at each point."""
        self.story = Story(self._roster.name)
        self.broken: list[str] = []
        """Promises that were broken on the way."""
        self.told: dict[str, list[Status]] = {}
        """What the clients of choreographed runs have heard."""
        self._schedule = schedule
        self._freezes = freezes
        self._has_locks = any(saga.locks for saga in app.all_sagas())
        self._people = People(self.story)
        self._starts: Sequence[Start] = ()
        self._delayed: deque[Post] = deque()
        """Delivered when nothing else is queued."""
        self._last: deque[Post] = deque()
        """Delivered when every run is at rest."""
        self._overdue: dict[str, Post] = {}
        """By run: held until the run's deadline has passed. The commands and replies that follow it are lost."""
        self._cancels: dict[str, Action | None] = {}
        """By run: None once the orchestrator has taken it."""
        self._waits: set[tuple[object, ...]] = set()
        self._polled: tuple[int, float] | None = None
        """When parents will have asked after all their children since the story was this long."""
        self._dying: str | None = None
        self._steps = 0

    async def run(self, starts: Sequence[Start]) -> dict[str, RunState]:
        """Return every run that there then is, by id."""
        self._starts = starts
        self.told = {start.id: [] for start in starts if start.client}
        self._publisher.send(starts)
        return await self._drive()

    async def _drive(self) -> dict[str, RunState]:
        runs: dict[str, RunState] = {}
        while self._steps < MOST_EVENTS:
            self._steps += 1
            if self._queue:
                await self._next(self._queue.popleft())
            elif self._delayed:
                await self._try(self._arrives(self._delayed.popleft()))
            elif not await self._move_on(runs := await self._load()):
                return runs
        self.broken.append(f"the runs are still not at rest after {MOST_EVENTS:,} events")
        return runs

    async def _move_on(self, runs: dict[str, RunState]) -> bool:
        """Nothing is on its way. Return whether anything more can happen."""
        for id in [id for id in self._overdue if id in runs and runs[id].head.status in AT_REST]:
            self._queue.append(self._arrives(self._overdue.pop(id)))
        if action := self._people.attend(runs.values()):
            self._queue.append(Post(action))
        if self._queue or await self._cancel_a_wait(runs):
            return True
        if (at := await self._next_wake(0)) is not None and not await self._only_polls(runs):
            self._time = max(at, self._time)
            await self._wake()
        elif self._overdue:  # No deadline is running for it.
            self._queue.append(self._arrives(self._overdue.pop(next(iter(self._overdue)))))
        elif self._last:
            await self._try(self._arrives(self._last.popleft()))
        elif remedy := self._people.remind(self._starts, runs) or self._people.replay(self.dead_letters):
            self._publisher.send([remedy])
        else:
            return False
        return True

    async def _only_polls(self, runs: dict[str, RunState]) -> bool:
        """A parent asks after its children for ever. That is rest, once it has asked with nothing coming of it."""
        polls = []
        for run in runs.values():
            head = run.head
            if head.wake_at is None:
                continue
            timed = [name for name, f in head.flights.items() if f.wake_at and (head.status in MOVING or f.settling)]
            if head.lock_until or (head.status in MOVING and head.expires_at and not (head.cancel or head.cause)):
                return False
            if any(_kind(run, name) is not Kind.CHILD for name in timed):
                return False
            polls += [f.wake_at or 0 for name, f in head.flights.items() if _kind(run, name) is Kind.CHILD]
        contracts = [contract for contract, _ in self._dispatcher.lanes]
        if not polls or await self._inbox.due(contracts, sys.float_info.max, 1, 1):
            return False
        if self._polled is None or self._polled[0] != len(self.story):
            self._polled = len(self.story), max(polls)
        return min(polls) > self._polled[1]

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

    # Faults of messages

    async def _next(self, post: Post) -> None:
        envelope = post.envelope
        assert not isinstance(envelope, Answer | Event | Pace)
        id = envelope.id
        if post.woken or not (possible := faults.of_message(envelope, is_awaited=id in self.told)):
            return await self._try(post)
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
                await self._try(post)
            case Fault.REPEAT:
                self._last.append(post)
                await self._try(post)
            case Fault.DELAY:
                self._delayed.append(post)
            case Fault.ORCHESTRATOR_DIES | Fault.DIE_AFTER_COMMIT:
                self._dying = "worker" if fault is Fault.DIE_AFTER_COMMIT else "orchestrator"
                await self._try(post)
            case Fault.DEADLINE if isinstance(envelope, Action):
                self._last.append(post)
            case Fault.DEADLINE:
                self._overdue[id] = post
            case Fault.CANCEL:
                self._queue.appendleft(post)
                await self._cancel(id)

    def _arrives(self, post: Post) -> Post:
        assert not isinstance(post.envelope, Answer | Event | Pace)
        self.story.tell(post.envelope.id, f"{about(post.envelope)} arrives, late")
        return post

    async def _try(self, post: Post) -> None:
        """Deliver it. If the process that takes it dies, the broker delivers it again."""
        try:
            await self._deliver(post)
        except _Died:
            self._dying = "any"
        if self._dying:
            if self._dying == "orchestrator":
                self._pipeline = self._new_pipeline()
            self._dying = None
            if not post.woken:
                self._queue.appendleft(replace(post, redelivered=True))
        elif isinstance(post.envelope, Reply) and self._cancels.get(post.envelope.id):
            await self._cancel(post.envelope.id)

    def _post(self, envelope: Envelope) -> None:
        if self._dying == "worker":
            raise _Died
        if self._dying:
            return
        if not isinstance(envelope, Answer):
            super()._post(envelope)
        elif envelope.run:
            self.told[envelope.run.id].append(envelope.run.status)

    def _is_dying(self) -> bool:
        return bool(self._dying)

    async def _finish_orchestrating(self) -> None:
        await super()._finish_orchestrating()
        if self._has_locks:
            self.broken += overfull((await self._load()).values())

    # A person's cancel, which is of the whole run if a child is under way

    def _may_cancel(self, id: str) -> bool:
        return self._roster.members[id].root.id not in self._cancels

    async def _cancel(self, id: str) -> None:
        """A chain can be ahead of its record. The client then asks until the orchestrator has heard of the run."""
        root = self._roster.members[id].root
        action = Action(saga=root.saga, id=root.id, verb=Verb.CANCEL, by="a person")
        self._cancels[root.id] = None if await self._runs.load([root.id]) else action
        if self._cancels[root.id]:
            self.story.tell(root.id, "has no record yet, so the cancel is asked for again")
        await self._try(Post(action))

    async def _cancel_a_wait(self, runs: dict[str, RunState]) -> bool:
        """No message is on its way while a run waits for a lock, a signal or the end of a sleep."""
        for id, run in runs.items():
            names = [name for name in run.head.flights if _kind(run, name) in LOCAL]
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
        ctx = arguments[-1]
        # A step that has had its effect under this key cannot honestly fail, and no run rolls back for a subscriber.
        may_fail = not ctx.event_id and all(call.key != ctx.idempotency_key for call in self._ledger.calls)
        fault = self._choose(faults.of_call(handler, may_fail=may_fail, freezes=self._freezes))
        what = ctx.step if handler.role == "action" else f"the {handler.role} of {ctx.step}"
        if fault in (Fault.FAIL, Fault.DIE_BEFORE_EFFECT, Fault.FREEZE):
            self.story.fault(ctx.run_id, fault, what)
            if fault is not Fault.FREEZE:
                raise Failed("a fault of the explorer's", code="explorer") if fault is Fault.FAIL else _Died
            await self._go_on_elsewhere()
            self.story.tell(ctx.run_id, "the frozen worker wakes")
            fault = None
        number = len(self._ledger.calls)
        try:
            return await super()._around(handler, arguments)
        finally:
            self.story.call(self._ledger.calls[number])
            if fault:
                self.story.fault(ctx.run_id, fault, what)
                if fault is Fault.DIE_AFTER_COMMIT:
                    self._dying = "worker"
                else:
                    raise TimeoutError("a fault of the explorer's") if fault is Fault.TIME_OUT else _Died

    async def _go_on_elsewhere(self) -> None:
        frozen, self._dispatcher = self._dispatcher, self._new_dispatcher()
        self._dispatcher.lanes = frozen.lanes
        try:
            await self._drive()
        finally:
            self._dispatcher = frozen


def _kind(run: RunState, name: str) -> Kind | None:
    step = run.origin.plan.find(name)
    return step.kind if step else None
