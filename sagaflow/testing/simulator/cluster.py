"""The clock, the database, the broker and the processes of one simulated deployment."""

import itertools
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from structlog.typing import FilteringBoundLogger

from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.messages import Answer
from sagaflow.orchestrator.relay import Relay
from sagaflow.process.backends import database_for_reading
from sagaflow.process.environment import CONNECTIONS, Resources
from sagaflow.settings import Settings
from sagaflow.testing.simulator.broker import Broker
from sagaflow.testing.simulator.database import Scratch
from sagaflow.testing.simulator.history import History
from sagaflow.testing.simulator.roles import Orchestrator, Together, Worker
from sagaflow.worker.startup import adapter_of, live

if TYPE_CHECKING:
    from sagaflow.store.service.adapter import Adapter

W = TypeVar("W", bound=Worker)


class Cluster:
    """The app must be a private copy, because the cluster replaces its participants' lifespans."""

    def __init__(
        self,
        app: App,
        *,
        now: float,
        database_url: str | None,
        log: FilteringBoundLogger,
        on_answer: Callable[[Answer], None],
    ) -> None:
        self.app = app
        self.now = now
        self.history = History()
        self.broker = Broker(app, self.history, log, on_answer)
        self.states: dict[str, Any] = {}
        """What each participant's lifespan yielded."""
        self._exits = AsyncExitStack()

        # A shared database gets a namespace and uids of its own. In memory, ids repeat from one cluster to the next.
        adapter = _service_database(app)
        if adapter and adapter.vendor == "postgresql":
            database_url, adapter = database_url or adapter.url, None
        salt = secrets.token_hex(6) if database_url or adapter else "0"
        database = database_for_reading(Settings.load(database_url=database_url)) if database_url else Scratch()
        ids = (f"{salt}-{number}" for number in itertools.count(1))
        self.resources = Resources(
            namespace=f"test-{salt}", database=database, clock=lambda: self.now, mint=lambda: next(ids), log=log
        )
        self._for_workers = (
            replace(self.resources, database=adapter.database(CONNECTIONS)) if adapter else self.resources
        )
        self._databases = list(dict.fromkeys((database, self._for_workers.database)))
        self.runs = database.runs(self.resources.namespace)
        self.inbox = self._for_workers.database.inbox(self.resources.namespace)
        self.relay = Relay(self._for_workers, self.broker.client, None) if adapter else None
        """For the outbox of a service's database, if that is not the orchestrator's."""

        self.history.ledger.watch(database)
        for participant in app.participants.values():
            participant.lifespan = partial(self._shared_lifespan, copy(participant))
            if participant.db:
                self.history.ledger.watch(participant.db)

    @asynccontextmanager
    async def _shared_lifespan(self, participant: Participant) -> AsyncIterator[Any]:
        """A test keeps its fakes of outside services in lifespans, so every worker gets the same, and none ends it."""
        if participant.name not in self.states:
            self.states[participant.name] = await self._exits.enter_async_context(live(participant))
        yield self.states[participant.name]

    async def open(self) -> None:
        for database in self._databases:
            self._exits.push_async_callback(database.close)
            await database.open()

    async def close(self) -> None:
        """Stop the processes, then end the lifespans, and then close the database."""
        await self._exits.aclose()

    def start_orchestrator(self) -> Orchestrator:
        orchestrator = Orchestrator(self.app, self.resources, self.broker, self.history)
        self._exits.push_async_callback(_stop, orchestrator)
        return orchestrator

    async def start_worker(self) -> Worker:
        return await self._open(Worker(self.app, self._for_workers, self.broker, self.history))

    async def start_together(self) -> Together:
        if self.relay:
            raise DefinitionError("together=True needs the participants' database to be PostgreSQL. Leave it out.")
        return await self._open(Together(self.app, self.resources, self.broker, self.history))

    async def _open(self, worker: W) -> W:
        try:
            await worker.dispatcher.open()
        finally:
            self._exits.push_async_callback(worker.dispatcher.close)
            self._exits.push_async_callback(_stop, worker)
        self._for_workers.migrate = False  # Only the first worker calls the participants' `setup`.
        return worker

    async def next_wake(self, after: float = 0) -> float | None:
        """The time of the earliest timer of a run, an inbox record or an outbox row."""
        times = [await database.admin(self.resources.namespace).next_wake(after) for database in self._databases]
        return min((at for at in times if at is not None), default=None)


def _service_database(app: App) -> "Adapter | None":
    """The simulated workers have one inbox, so it must be where every transaction is."""
    owners = list(app.participants.values())
    adapters = {adapter.url: adapter for owner in owners if (adapter := adapter_of(owner))}
    adapter = next(iter(adapters.values()), None)
    without = [
        one for one in owners if not one.db and (one.setup or any(h.transactional for h in one.handlers.values()))
    ]
    if len(adapters) > 1 or (adapter and adapter.vendor != "postgresql" and without):
        raise DefinitionError(
            "The participants of this app have their transactions in different databases, and a test has only one. "
            "Leave some of them out of the test's app, and stub their steps."
        )
    return adapter


async def _stop(process: Orchestrator | Worker) -> None:
    process.kill()
    if process.is_busy:
        await process.cancel()
