"""An app on the production conductor, performer and store, with a list for a broker and a number for a clock."""

import asyncio
import itertools
import secrets
import sys
import time
from collections import deque
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from structlog.typing import FilteringBoundLogger

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.definition.app import App
from sagaflow.core.definition.events import describe_event
from sagaflow.core.definition.participant import Handler, Participant
from sagaflow.core.definition.run_view import Run
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.step import Signal, Step
from sagaflow.core.definition.triggers import command_for
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.errors import DefinitionError, Failed, SagaflowError
from sagaflow.core.protocol.messages import Answer, ChildCommand, Command, Envelope, Event, Pace, Start
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import RunState
from sagaflow.logs import get_logger
from sagaflow.orchestrator.pipeline import Pipeline
from sagaflow.process.backends import database_for_reading
from sagaflow.process.environment import Resources
from sagaflow.process.triggers import trigger
from sagaflow.settings import Settings
from sagaflow.testing.calls import Call, Ledger
from sagaflow.testing.database import Db, Scratch
from sagaflow.testing.roster import Roster
from sagaflow.testing.stubs import Stub, call_real, intercept
from sagaflow.transport.publisher import Publication
from sagaflow.worker.dispatcher import Dispatcher

E = TypeVar("E")

_AT_ONCE = 10_000


@dataclass
class Post:
    envelope: Envelope
    redelivered: bool = False
    woken: bool = False
    """It is a parked command, and comes from the inbox."""


class World:
    """What a test can arrange and observe. `explore` gives one to `setup` and `invariant`, and a `Harness` is one."""

    _log: FilteringBoundLogger | None = None

    def __init__(self, app: App, *, database_url: str | None = None, now: datetime | None = None) -> None:
        app.check()
        self._app, self._foreign = intercept(app, self._around)
        self._time = now.timestamp() if now else time.time()
        self._ledger = Ledger()
        self._roster = Roster(self._app.sagas)
        self._stubs: dict[str, Stub] = {}
        self._events: dict[str, Event] = {}
        self._silent: dict[str, list[Post]] = {}
        self._queue: deque[Post] = deque()
        self.dead_letters: list[tuple[Envelope, str]] = []
        """Messages that were set aside, each with the reason."""

        # A shared database gets a namespace and uids of its own. In memory, ids repeat from one world to the next.
        salt = secrets.token_hex(6) if database_url else "0"
        database = database_for_reading(Settings.load(database_url=database_url)) if database_url else Scratch()
        for source in (database, *(one.db for one in self._app.participants.values() if one.db)):
            self._ledger.watch(source)
        self.db = Db(database)
        ids = (f"{salt}-{number}" for number in itertools.count(1))
        self._resources = Resources(
            namespace=f"test-{salt}",
            database=database,
            clock=lambda: self._time,
            mint=lambda: next(ids),
            log=self._log or get_logger(),
        )
        self._publisher = _Publisher(self)
        self._inbox = database.inbox(self._resources.namespace)
        self._runs = database.runs(self._resources.namespace)
        self._tasks = Tasks()
        self._pipeline = self._new_pipeline()
        self._dispatcher = self._new_dispatcher()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._time, UTC)

    @property
    def calls(self) -> list[Call]:
        """Every call of a handler or stub, in order, with repeats and failures."""
        return list(self._ledger.calls)

    @property
    def trace(self) -> list[str]:
        """What took effect, in order: "payments.charge" for a step, and "undo payments.charge" for its compensation."""
        return [call.label.removeprefix("reconcile ") for call in self._ledger.effects]

    @property
    def ran(self) -> list[str]:
        """The steps that took effect, in order."""
        return [call.step for call in self._ledger.effects if call.role != "compensation"]

    @property
    def undone(self) -> list[str]:
        """The steps whose compensations took effect, in order."""
        return [call.step for call in self._ledger.effects if call.role == "compensation"]

    def events(self, kind: type[E]) -> list[E]:
        """The events of that kind that have been published, in order, each once."""
        name, codec = describe_event(kind)
        return [codec.decode(event.data) for event in self._events.values() if event.name == name]

    async def runs(self, saga: Saga[Any] | None = None) -> list[Run[Any]]:
        """Every run, or those of one saga, in the order that they were started: by a test, a parent or an event."""
        states = (await self._load()).values()
        return [self._view(state) for state in states if saga is None or state.origin.saga == saga.name]

    def signal(self, run: str, signal: Signal[E], value: E | None = None) -> None:
        """Queue a signal, which is sent once the run has begun. `run` is an id, or "<id>/<step>" for a child."""
        self._roster.queue_signal(run, signal.name, signal.result.encode(cast(E, value)))
        self._queue.extend(map(Post, self._roster.take_signals()))

    def state(self, participant: Participant | str) -> Any:
        """What that participant's lifespan yielded."""
        return self._dispatcher.participants[participant if isinstance(participant, str) else participant.name].state

    def stub(self, step: Step[Any, Any], answer: Any = None, *, compensation: Any = None) -> None:
        """Answer for a step: with a result, an exception such as `Failed(...)`, or a function like its handler.

        "silent" stands for a participant that is down. Its commands wait until the step is stubbed anew or
        unstubbed. The compensation succeeds, unless `compensation` is an exception or a function.
        """
        self.unstub(step)
        if isinstance(answer, str) and answer == "silent":
            self._silent[step.contract] = []
        else:
            if not isinstance(answer, BaseException) and not callable(answer):
                step.result.encode(answer)
            self._stubs[step.contract] = Stub(answer, compensation)

    def unstub(self, step: Step[Any, Any]) -> None:
        """Give the step back to its real handlers."""
        if not isinstance(step, Step) or (step.contract, False) not in self._dispatcher.lanes:
            raise DefinitionError(f"{step!r} is not a step of this app, or the harness has not been entered yet.")
        self._stubs.pop(step.contract, None)
        self._queue.extend(self._silent.pop(step.contract, ()))

    async def _open(self) -> None:
        try:
            await self._resources.database.open()
            await self._dispatcher.open()
        except BaseException:
            await self._close()
            raise

    async def _close(self) -> None:
        try:
            await self._dispatcher.close()
        finally:
            await self._resources.database.close()

    async def _load(self) -> dict[str, RunState]:
        found = await self._runs.load(self._roster.members)
        return {id: found[id].run for id in self._roster.members if id in found}

    def _view(self, state: RunState) -> Run[Any]:
        saga = self._app.sagas[state.origin.saga][state.origin.version]
        return Run(report(state), saga.input, saga.result)

    def _new_pipeline(self) -> Pipeline:
        return Pipeline(self._app, self._resources, self._publisher, self._tasks)

    def _new_dispatcher(self) -> Dispatcher:
        return Dispatcher(self._app, self._resources, self._inbox, self._publisher)

    async def _around(self, handler: Handler, arguments: tuple[Any, ...]) -> Any:
        ctx = arguments[-1]
        key, transactional = ctx.idempotency_key, handler.transactional
        call = Call(ctx.run_id, ctx.step, handler.role, ctx.attempt, key, transactional, arguments[0], self.now)
        call.event_id = ctx.event_id
        self._ledger.calls.append(call)
        stub = self._stubs.get(handler.step.contract)
        try:
            result = await (stub.answer(handler.role, arguments) if stub else call_real(handler, arguments))
        except Exception as error:
            call.outcome, call.error = "failed" if isinstance(error, (Failed, handler.fails_on)) else "raised", error
            raise
        self._ledger.returned(call, ctx, result)
        return result

    def _post(self, envelope: Envelope) -> None:
        """Settles overtake what is queued, as they do on a broker."""
        if isinstance(envelope, Start | ChildCommand):
            self._roster.meet(envelope)
        if isinstance(envelope, Event):
            self._publish(envelope)
        elif isinstance(envelope, Command) and (envelope.settle or envelope.hold):
            self._queue.appendleft(Post(envelope))
        else:
            self._queue.append(Post(envelope))

    def _publish(self, event: Event) -> None:
        self._events.setdefault(event.id, event)
        for participant in self._app.participants.values():
            for subscription in participant.subscriptions.values():
                if subscription.event == event.name:
                    self._queue.append(Post(command_for(subscription, event)))
        for saga in self._app.newest_sagas():
            if event.name in saga.triggers:
                trigger(saga, [event], self._publisher)

    def _is_dying(self) -> bool:
        return False

    def _on_answer(self, answer: Answer) -> None:
        """A client's business."""

    async def _deliver(self, post: Post) -> None:
        envelope = post.envelope
        if isinstance(envelope, Answer):
            self._on_answer(envelope)
        elif isinstance(envelope, Start) and envelope.choreographed:
            await self._dispatcher.choreographer.start(envelope)
        elif not isinstance(envelope, Command):
            assert not isinstance(envelope, Event | Pace)
            await self._pipeline.receive([envelope])
            await self._finish_orchestrating()
            if isinstance(envelope, Start | ChildCommand):
                self._roster.members[envelope.id].has_begun = True
                self._queue.extend(map(Post, self._roster.take_signals()))
        elif envelope.contract in self._silent:
            self._silent[envelope.contract].append(post)
        elif envelope.contract in self._foreign and envelope.contract not in self._stubs:
            self._queue.appendleft(post)
            raise SagaflowError(
                f'No participant in this app handles step "{envelope.contract}". '
                'Add its participant to the app, or stub it with a result, Failed(...) or "silent".'
            )
        else:
            await self._dispatch(envelope, post)

    async def _dispatch(self, command: Command, post: Post) -> None:
        await self._dispatcher.dispatch(command, redelivered=post.redelivered, woken=post.woken)

    async def _wake(self) -> None:
        """Take up whatever is due now."""
        contracts = [contract for contract, urgent in self._dispatcher.lanes if urgent and contract not in self._silent]
        parked = await self._inbox.due(contracts, self._time, _AT_ONCE, sys.maxsize)
        self._queue.extend(Post(one, woken=True) for one, _ in parked if not self._dispatcher.originals_of(one))
        while await self._pipeline.wake():
            await self._tasks.wait()
        await self._pipeline.relay.publish_due()
        await self._finish_orchestrating()

    async def _finish_orchestrating(self) -> None:
        await asyncio.sleep(0)
        await self._tasks.wait()
        await asyncio.sleep(0)
        await self._pipeline.relay.remove_confirmed()

    async def _next_wake(self, after: float) -> float | None:
        return await self._resources.database.admin(self._resources.namespace).next_wake(after)


class _Publisher:
    def __init__(self, world: World) -> None:
        self._world = world

    def send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        publications = []
        for position, envelope in enumerate(envelopes):
            (arrived,) = wire.decode(wire.encode(envelope))
            if isinstance(arrived, wire.Unreadable):
                self.dead_letter(envelope, arrived.reason)
            else:
                self._world._post(arrived)
            publications.append(Publication(asyncio.get_running_loop().create_future(), [position], 0))
            publications[-1].confirmed.set_result(not self._world._is_dying())
        return publications

    try_send = send

    def dead_letter(self, envelope: Any, reason: str, route: object = None) -> Awaitable[None]:
        self._world.dead_letters.append((envelope, reason))
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        done.set_result(None)
        return done
