"""What a test can arrange and observe in a simulated deployment of its app."""

import time
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

import structlog
from structlog.typing import FilteringBoundLogger

from sagaflow.core.definition.app import App
from sagaflow.core.definition.events import describe_event, kinds_of
from sagaflow.core.definition.participant import Handler, Participant
from sagaflow.core.definition.run_view import Run
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.step import Signal, Step
from sagaflow.core.protocol.errors import DefinitionError, SagaflowError
from sagaflow.core.protocol.messages import Answer, ChildCommand, Command, Envelope, Start
from sagaflow.core.protocol.report import report
from sagaflow.core.protocol.state import RunState
from sagaflow.core.values.intake import from_model
from sagaflow.logs import get_logger
from sagaflow.testing.promises import Auditor
from sagaflow.testing.simulator.broker import Delivery
from sagaflow.testing.simulator.calls import Call
from sagaflow.testing.simulator.cluster import Cluster
from sagaflow.testing.simulator.database import Db
from sagaflow.testing.simulator.roles import Orchestrator, Worker
from sagaflow.testing.stubs import Stub, call_real, intercept
from sagaflow.worker.exceptions import is_failure

E = TypeVar("E")

NO_LOG = structlog.wrap_logger(structlog.ReturnLogger(), [], structlog.make_filtering_bound_logger("critical")).bind()


class World:
    """What a test can arrange and observe. `explore` gives one to `setup` and `invariant`, and a `Harness` is one."""

    _log: FilteringBoundLogger | None = None
    _orchestrator: Orchestrator
    _worker: Worker
    """These two take the next delivery. They are started when the world is opened."""

    def __init__(self, app: App, *, database_url: str | None = None, now: datetime | None = None) -> None:
        app.check()
        self._app, self._foreign = intercept(app, self._around)
        self._cluster = Cluster(
            self._app,
            now=now.timestamp() if now else time.time(),
            database_url=database_url,
            log=self._log or get_logger(),
            on_answer=self._on_answer,
        )
        self._broker, self._history = self._cluster.broker, self._cluster.history
        self._ledger, self._roster = self._history.ledger, self._broker.roster
        self._auditor = Auditor(self._cluster)
        self._stubs: dict[str, Stub] = {}
        self._silent: dict[str, list[Delivery]] = {}
        """For each step whose participant is down, the commands that wait for it."""
        self._contracts: set[str] = set()
        self.dead_letters: list[tuple[Envelope, str]] = self._broker.dead_letters
        """Messages that were set aside, each with the reason."""
        self.db = Db(self._cluster.resources.database)

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._cluster.now, UTC)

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
        path, named = kinds_of(kind)[0].class_path, (one for one in self._history.events.values() if one.name == name)
        return [codec.decode(one.data, one.data_meta) for one in named if not path or one.class_path in (None, path)]

    async def runs(self, saga: Saga[Any] | None = None) -> list[Run[Any]]:
        """Every run, or those of one saga, in the order that they were started: by a test, a parent or an event."""
        states = (await self._load()).values()
        return [self._view(state) for state in states if saga is None or state.origin.saga == saga.name]

    def signal(self, run: str, signal: Signal[E], value: E | None = None) -> None:
        """Queue a signal, which is sent once the run has begun. `run` is an id, or "<id>/<step>" for a child."""
        self._roster.queue_signal(run, signal.name, from_model(signal.result.encode(cast(E, value))))
        self._send_signals()

    def state(self, participant: Participant | str) -> Any:
        """What that participant's lifespan yielded."""
        return self._cluster.states[participant if isinstance(participant, str) else participant.name]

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
        if not isinstance(step, Step) or step.contract not in self._contracts:
            raise DefinitionError(f"{step!r} is not a step of this app, or the harness has not been entered yet.")
        self._stubs.pop(step.contract, None)
        self._broker.ready.extend(self._silent.pop(step.contract, ()))

    async def _open(self) -> None:
        try:
            await self._cluster.open()
            await self._start_processes()
        except BaseException:
            await self._close()
            raise
        self._contracts = {contract for contract, _ in self._worker.dispatcher.lanes}

    async def _start_processes(self) -> None:
        self._worker = await self._cluster.start_worker()
        self._orchestrator = self._cluster.start_orchestrator()

    async def _close(self) -> None:
        await self._cluster.close()

    async def _load(self) -> dict[str, RunState]:
        found = await self._cluster.runs.load(self._roster.members)
        return {id: found[id].run for id in self._roster.members if id in found}

    def _view(self, state: RunState) -> Run[Any]:
        saga = self._app.sagas[state.origin.saga][state.origin.version]
        return Run(report(state), saga.input, saga.result)

    def _send_signals(self) -> None:
        for signal in self._roster.take_signals():
            self._broker.accept(signal)

    def _on_answer(self, answer: Answer) -> None:
        """Receive what the runtime sends to a client. A subclass that acts as a client overrides this."""

    async def _around(self, handler: Handler, arguments: tuple[Any, ...]) -> Any:
        """Call the handler or its stub, and note the call in the ledger. Workers call this in place of any handler."""
        ctx = arguments[-1]
        key, transactional = ctx.idempotency_key, handler.transactional
        call = Call(ctx.run_id, ctx.step, handler.role, ctx.attempt, key, transactional, arguments[0], self.now)
        call.event_id = ctx.event_id
        self._ledger.began(call)
        stub = self._stubs.get(handler.step.contract)
        try:
            result = await (stub.answer(handler.role, arguments) if stub else call_real(handler, arguments))
        except Exception as error:
            call.outcome, call.error = "failed" if is_failure(handler, error) else "raised", error
            raise
        self._ledger.returned(call, ctx, result)
        return result

    async def _deliver(self, delivery: Delivery) -> None:
        """Give the delivery to the process that consumes it, and wait until that process has dealt with it."""
        envelope = delivery.envelope
        contract = envelope.contract if isinstance(envelope, Command) else None
        if not delivery.is_for_worker:
            self._orchestrator.take(delivery)
            await self._orchestrator.finish()
            if isinstance(envelope, Start | ChildCommand):
                self._send_signals()
        elif contract in self._silent:
            self._silent[contract].append(delivery)
        elif contract in self._foreign and contract not in self._stubs:
            self._broker.ready.appendleft(delivery)
            raise SagaflowError(
                f'No participant in this app handles step "{contract}". '
                'Add its participant to the app, or stub it with a result, Failed(...) or "silent".'
            )
        else:
            await self._work_on(delivery)

    async def _work_on(self, delivery: Delivery) -> None:
        self._worker.take(delivery)
        await self._worker.finish()

    async def _wake(self) -> None:
        """Take up whatever is due now. Parked commands join the queue, so that they too run one at a time."""
        self._broker.ready.extend(await self._worker.due(skip=self._silent))
        if relay := self._cluster.relay:
            await relay.publish_due()
            await relay.remove_confirmed()
        self._orchestrator.poll()
        await self._orchestrator.finish()
