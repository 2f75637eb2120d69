"""What orchestrators, workers and relays have in common: how they start, consume, poll and stop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from sagaflow.concurrency.tasks import Tasks, at_most
from sagaflow.core.definition.app import App
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.messages import Event
from sagaflow.process import retention
from sagaflow.process.environment import Environment
from sagaflow.process.queues import subscription_route
from sagaflow.process.retention import Pruner
from sagaflow.process.triggers import trigger
from sagaflow.store.admin import QueueRow
from sagaflow.transport.publisher import BrokerPublisher
from sagaflow.transport.receiver import Receiver
from sagaflow.transport.topology import QueueSpec, Route, Topology

DECLARE_AT_ONCE = 8
"""Declaring a quorum queue is mostly waiting for the broker's disk."""
POLL = 0.2
"""How often a process looks for runs, or parked commands, whose time has come."""


class ProcessRole(ABC):
    def __init__(self, app: App, environment: Environment, work: Tasks | None = None) -> None:
        """Roles that hand work to each other must share their `work`."""
        self.app = app
        self.environment = environment
        self.topology = Topology(environment.namespace)
        self.work = work or Tasks()
        """The tasks that draining waits for."""
        self.duties = Tasks()
        """The polls and other repeated tasks, which run until the process closes."""
        self.publisher = BrokerPublisher(
            environment.transport, self.topology, self.work, environment.observer.message_dead_lettered
        )
        self.receiver = Receiver(environment.transport, self.topology, self.publisher, self.work)
        self.draining = False
        self._event_names = app.event_names()

    def queues(self) -> list[QueueSpec]:
        """The queues that it consumes."""
        return []

    async def listen(self, spec: QueueSpec) -> None:  # noqa: B027
        """Start to consume one of them."""

    @abstractmethod
    async def wake(self) -> bool:
        """Take up whatever in the database is due. Return True if there may be more."""

    async def prune(self, pruner: Pruner) -> bool:
        return False

    async def prepare(self) -> None:
        await self.register(self.queues())

    async def register(self, queues: list[QueueSpec]) -> None:
        """Record the queues for `sagaflow queues`, and declare those that must exist before anything is consumed."""
        environment = self.environment
        own = set(self.queues())
        early = [spec for spec in queues if spec.kind in ("events", "triggers") or spec not in own]
        await at_most(DECLARE_AT_ONCE, environment.transport.declare, [spec.routes[0] for spec in early])
        rows = [QueueRow(spec.routes[0].queue, spec.kind, spec.owner, spec.subject) for spec in queues]
        await environment.database.admin(environment.namespace).register(rows)

    async def _subscriptions_on_record(self) -> list[Route]:
        rows = await self.environment.database.admin(self.environment.namespace).queues()
        return [route for row in rows if (route := subscription_route(row, self.topology))]

    async def start(self) -> None:
        self.environment.transport.keep_subscriptions(self.environment.database, self._subscriptions_on_record)
        await at_most(DECLARE_AT_ONCE, self._listen, self.queues())
        self.poll(self.wake)
        if self.environment.retention is not None:
            self.duties.every(
                retention.PRUNE_EVERY, partial(self.prune, Pruner(self.environment, self.environment.retention))
            )

    async def _listen(self, spec: QueueSpec) -> None:
        if spec.kind != "triggers":
            return await self.listen(spec)
        versions = self.app.sagas[spec.subject]
        await self.receiver.listen(spec.routes, partial(self._trigger, versions[max(versions)], spec), prefetch=32)

    async def _trigger(self, saga: Saga[Any], spec: QueueSpec, events: list[Event], redelivered: bool) -> bool:
        self.warn_of_namesakes(events)
        await asyncio.gather(*trigger(saga, events, self.publisher, self.environment.log, spec.routes[0]))
        return True

    def warn_of_namesakes(self, events: list[Event]) -> None:
        for problem in filter(None, map(self._event_names.warning_for, events)):
            self.environment.log.warning("two event classes share a name", problem=problem)

    def poll(self, duty: Callable[[], Awaitable[bool]]) -> None:
        """Call it several times a second until draining begins, and again at once whenever it returns True."""

        async def unless_draining() -> bool:
            return not self.draining and await duty()

        self.duties.every(POLL, unless_draining)

    async def drain(self) -> None:
        """Take on nothing new, and finish what has been started."""
        self.draining = True
        await self.receiver.stop()
        await self.work.wait()

    async def close(self) -> None:
        self.draining = True
        await asyncio.gather(self.duties.cancel(), self.work.cancel())
