"""The kinds of simulated process. Like the real roles, they only connect the runtime to deliveries and polls."""

import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import cast

from sagaflow.core.definition.app import App
from sagaflow.core.protocol.messages import Answer, ChildCommand, Command, Event, Pace, Start
from sagaflow.orchestrator.pipeline import Pipeline
from sagaflow.process.environment import Resources
from sagaflow.process.shortcut import Reservation
from sagaflow.store.database import Database
from sagaflow.testing.simulator.broker import Broker, Delivery
from sagaflow.testing.simulator.history import History
from sagaflow.testing.simulator.process import Process
from sagaflow.testing.simulator.stores import WatchedDatabase, WatchedRecords
from sagaflow.worker.dispatcher import Dispatcher
from sagaflow.worker.shortcut import Shortcut

_WAKE_BATCH = 10_000


class _Role(Process):
    def __init__(self, app: App, resources: Resources, broker: Broker, history: History) -> None:
        super().__init__(broker)


class Orchestrator(_Role):
    def __init__(self, app: App, resources: Resources, broker: Broker, history: History) -> None:
        super().__init__(app, resources, broker, history)
        database = cast(Database, WatchedDatabase(resources.database, self, history))
        self.pipeline = Pipeline(app, replace(resources, database=database), self.link, self)

    async def _handle(self, delivery: Delivery) -> None:
        envelope = delivery.envelope
        assert not isinstance(envelope, Command | Answer | Event | Pace)
        await self.pipeline.receive([envelope])
        if isinstance(envelope, ChildCommand) or (isinstance(envelope, Start) and not envelope.told):
            self._broker.roster.members[envelope.id].has_begun = True

    def poll(self) -> None:
        """Begin to look for timers that are due, locks that are free and outbox rows that nobody has published."""
        self.spawn(self._wake())
        self.spawn(self.pipeline.relay.publish_due())
        self.spawn(self.pipeline.refusals.dead_letter_untold())  # This covers the first participants' refusals too.

    async def _wake(self) -> None:
        while await self.pipeline.wake():
            pass

    async def finish(self) -> None:
        await super().finish()
        if self.is_alive:
            await self.pipeline.relay.remove_confirmed()


class Worker(_Role):
    """It runs all of the app's participants. Open its dispatcher before it takes a delivery."""

    def __init__(self, app: App, resources: Resources, broker: Broker, history: History) -> None:
        super().__init__(app, resources, broker, history)
        self._inbox = resources.database.inbox(resources.namespace)
        self._clock = resources.clock
        self.dispatcher = Dispatcher(app, resources, WatchedRecords(self._inbox, self, history), self.link)

    async def _handle(self, delivery: Delivery) -> None:
        envelope = delivery.envelope
        if isinstance(envelope, Start):
            await self.dispatcher.choreographer.start(envelope)
        else:
            assert isinstance(envelope, Command)
            await self.dispatcher.dispatch(envelope, redelivered=delivery.redelivered, woken=delivery.woken)

    async def due(self, skip: Collection[str] = ()) -> list[Delivery]:
        """Read the parked commands whose time has come, except those of the steps in `skip` and those under way."""
        contracts = [contract for contract, urgent in self.dispatcher.lanes if urgent and contract not in skip]
        parked = await self._inbox.due(contracts, self._clock(), _WAKE_BATCH, sys.maxsize)
        return [Delivery(command, woken=True) for command, _ in parked if not self.dispatcher.originals_of(command)]


class Together(Orchestrator, Worker):
    """Both in one process, as under `sagaflow run`. It is also its own pipeline's `LocalWorker`."""

    def __init__(self, app: App, resources: Resources, broker: Broker, history: History) -> None:
        super().__init__(app, resources, broker, history)
        self.is_away: Callable[[str], bool] = lambda contract: False
        """Whether a step's participant is taken to be in another process."""
        self._shortcut = Shortcut(self.dispatcher, self.pipeline, self.link, self)
        self.pipeline.connect(self)

    def reserve(self, command: Command) -> Reservation | None:
        return None if self.is_away(command.contract) else self._shortcut.reserve(command)

    def accept(self, command: Command, size: int) -> bool:
        return not self.is_away(command.contract) and self._shortcut.accept(command, size)

    async def _handle(self, delivery: Delivery) -> None:
        await (Worker if delivery.is_for_worker else Orchestrator)._handle(self, delivery)
