"""One schedule: an app driven to rest, with faults at chosen points.

A point is a message about to be delivered, or a handler about to be called. Points are numbered as they are
met, and everything else is deterministic, so a schedule is just a few numbers with a fault for each.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from enum import StrEnum
from typing import Any

import structlog

from sagaflow.core.app import App
from sagaflow.core.errors import Failed, SagaflowError
from sagaflow.core.messages import Action, Command, Envelope, Reply, Start, Verb
from sagaflow.core.participant import Handler
from sagaflow.core.state import AT_REST, Direction, Reason, RunState, Status
from sagaflow.runtime.conductor import Conductor
from sagaflow.store.runs import RunStore
from sagaflow.testing.story import Story, about
from sagaflow.testing.world import Post, World

MOST_EVENTS = 20_000


class Fault(StrEnum):
    FAIL = "fail"
    REPEAT = "repeat"
    LOSE = "lose"
    DELAY = "delay"
    DIE_BEFORE_EFFECT = "die-before-effect"
    DIE_AFTER_EFFECT = "die-after-effect"
    DIE_AFTER_COMMIT = "die-after-commit"
    TIME_OUT = "time-out"
    FREEZE = "freeze"
    ORCHESTRATOR_DIES = "orchestrator-dies"
    DEADLINE = "deadline"
    CANCEL = "cancel"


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
        self.story = Story()
        self._schedule = schedule
        self._freezes = freezes
        self._runs = RunStore(self._resources.database, self._resources.namespace)
        self._ids: list[str] = []
        self._delayed: deque[Post] = deque()
        """Delivered when nothing else is queued."""
        self._copies: deque[Post] = deque()
        """Delivered when every run is at rest."""
        self._overdue: dict[str, Post] = {}
        """By run: held, with all that follow it, until the run's deadline has passed."""
        self._tried: set[tuple[object, ...]] = set()
        self._cancelled: set[str] = set()
        self._dying: str | None = None
        self._steps = 0

    async def run(self, starts: Sequence[Start]) -> list[RunState]:
        self._ids = [start.id for start in starts]
        self._outbox.send(starts)
        return await self._drive()

    async def _drive(self) -> list[RunState]:
        while (events := self._steps) < MOST_EVENTS:
            self._steps = events + 1
            if self._queue:
                await self._next(self._queue.popleft())
            elif self._delayed:
                await self._try(self._arrives(self._delayed.popleft()))
            else:
                found = await self._runs.load(self._ids)
                runs = [found[id].run for id in self._ids if id in found]
                if any([self._attend(run) for run in runs if run.head.status in AT_REST]):  # noqa: C419
                    continue
                if (at := await self._next_wake(0)) is not None:
                    self._time = max(at, self._time)
                    await self._wake()
                elif self._copies:
                    await self._try(self._arrives(self._copies.popleft()))
                else:
                    return runs
        raise AssertionError(f"the runs are still not at rest after {MOST_EVENTS:,} events")

    def _choose(self, *possible: Fault | bool) -> Fault | None:
        faults = [fault for fault in possible if isinstance(fault, Fault)]
        self.points.append(faults)
        fault = self._schedule.get(len(self.points))
        if fault and fault not in faults:
            raise SagaflowError(
                f'The fault "{fault}" is not possible at point {len(self.points)}. Either the app has changed since '
                "the schedule was found, or its handlers, lifespans or set-up do not behave the same way each time."
            )
        if fault:
            self._tried.clear()
        return fault

    # Faults of messages

    async def _next(self, post: Post) -> None:
        envelope = post.envelope
        if post.woken or not isinstance(envelope, Start | Command | Reply):
            return await self._try(post)
        if envelope.id in self._overdue:
            return None
        in_run = not isinstance(envelope, Start)
        fault = self._choose(
            Fault.REPEAT,
            in_run and Fault.LOSE,
            bool(self._queue or self._delayed) and Fault.DELAY,
            not isinstance(envelope, Command) and Fault.ORCHESTRATOR_DIES,
            in_run and Fault.DEADLINE,
            in_run and envelope.id not in self._cancelled and Fault.CANCEL,
        )
        if fault:
            self.story.fault(envelope.id, fault, about(envelope))
        match fault:
            case None:
                await self._try(post)
            case Fault.REPEAT:
                self._copies.append(post)
                await self._try(post)
            case Fault.DELAY:
                self._delayed.append(post)
            case Fault.ORCHESTRATOR_DIES:
                self._dying = "orchestrator"
                await self._try(post)
            case Fault.DEADLINE:
                self._overdue[envelope.id] = post
            case Fault.CANCEL:
                self._cancelled.add(envelope.id)
                self._queue.appendleft(post)
                await self._try(Post(Action(saga=envelope.saga, id=envelope.id, verb=Verb.CANCEL, by="a person")))

    def _arrives(self, post: Post) -> Post:
        assert isinstance(post.envelope, Start | Command | Reply)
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
                self._conductor = Conductor(self._app, self._resources, self._outbox)
            self._dying = None
            if not post.woken:
                self._queue.appendleft(replace(post, redelivered=True))

    def _post(self, envelope: Envelope) -> None:
        if self._dying == "worker":
            raise _Died
        if not self._dying:
            super()._post(envelope)

    # Faults of handlers

    async def _around(self, handler: Handler, arguments: tuple[Any, ...]) -> Any:
        ctx, outside = arguments[-1], not handler.transactional
        # A step that has had its effect under this key cannot honestly fail.
        fresh = all(call.key != ctx.idempotency_key for call in self._ledger.calls)
        fault = self._choose(
            fresh and handler.role == "action" and Fault.FAIL,
            Fault.DIE_BEFORE_EFFECT,
            Fault.DIE_AFTER_EFFECT,
            Fault.DIE_AFTER_COMMIT,
            outside and Fault.TIME_OUT,
            outside and self._freezes and Fault.FREEZE,
        )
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
        frozen, self._performer = self._performer, self._new_performer()
        self._performer.lanes = frozen.lanes
        try:
            await self._drive()
        finally:
            self._performer = frozen

    # The person on call

    def _attend(self, run: RunState) -> bool:
        """Retry a stopped run. Cancel one that then fails in the same way. Return whether anything was sent."""
        head, id = run.head, run.origin.id
        if late := self._overdue.pop(id, None):
            self._queue.append(self._arrives(late))
        if head.status is Status.STOPPED and head.failure:
            stop = (id, head.failure.step, head.direction, head.reason)
            may_cancel = head.reason is Reason.FAILED and head.direction is Direction.DO and not head.cancel
            if verb := Verb.RETRY if stop not in self._tried else may_cancel and Verb.CANCEL:
                self._tried.add(stop)
                self.story.tell(id, f"is stopped ({head.reason} at {head.failure.step}), so a person runs `{verb}`")
                action = Action(saga=run.origin.saga, id=id, verb=verb, stop=head.stops, by="a person")
                self._queue.append(Post(action))
        return bool(self._queue)
