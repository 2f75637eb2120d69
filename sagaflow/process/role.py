"""What orchestrators and workers have in common: their plumbing, and how they stop."""

import asyncio
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from sagaflow.concurrency.tasks import Tasks, at_most
from sagaflow.core.definition.app import App
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.messages import Event
from sagaflow.process import retention
from sagaflow.process.environment import Environment
from sagaflow.process.retention import Pruner
from sagaflow.process.triggers import trigger
from sagaflow.store.admin import QueueRow, SiteStore
from sagaflow.transport.publisher import Sender
from sagaflow.transport.receiver import Receiver
from sagaflow.transport.topology import Feed, Topology

DECLARE_AT_ONCE = 8
"""Making a quorum queue is mostly waiting for the broker's disk."""
POLL = 0.2
"""How often a process looks for runs, or parked commands, whose time has come."""


class Role(ABC):
    def __init__(self, app: App, environment: Environment) -> None:
        self.app = app
        self.environment = environment
        self.topology = Topology(environment.namespace)
        self.work = Tasks()
        """What draining waits for."""
        self.duties = Tasks()
        self.sender = Sender(environment.transport, self.topology, self.work, environment.observer.message_buried)
        self.receiver = Receiver(environment.transport, self.topology, self.sender, self.work)
        self.draining = False

    def feeds(self) -> list[Feed]:
        """The queues that it consumes."""
        return []

    async def listen(self, feed: Feed) -> None:  # noqa: B027
        """Start to consume one of them."""

    @abstractmethod
    async def wake(self) -> bool:
        """Take up whatever in the database is due. Return True if there may be more."""

    async def prune(self, pruner: Pruner) -> bool:
        return False

    async def prepare(self) -> None:
        await self.register(self.feeds())

    async def register(self, feeds: list[Feed]) -> None:
        """Make the queues, and note them for `sagaflow queues`."""
        environment = self.environment
        own = set(self.feeds())
        early = [feed for feed in feeds if feed.kind in ("events", "triggers") or feed not in own]
        await at_most(
            DECLARE_AT_ONCE, environment.transport.declare, [feed.routes[0] for feed in early]
        )  # Consuming makes the others.
        rows = [QueueRow(feed.routes[0].queue, feed.kind, feed.owner, feed.subject) for feed in feeds]
        await SiteStore(environment.database, environment.namespace).register(rows)

    async def start(self) -> None:
        await at_most(DECLARE_AT_ONCE, self._listen, self.feeds())
        self.duties.every(POLL, self._wake_unless_draining)
        if self.environment.retention is not None:
            self.duties.every(
                retention.PRUNE_EVERY, partial(self.prune, Pruner(self.environment, self.environment.retention))
            )

    async def _listen(self, feed: Feed) -> None:
        if feed.kind != "triggers":
            return await self.listen(feed)
        versions = self.app.sagas[feed.subject]
        await self.receiver.listen(feed.routes, partial(self._trigger, versions[max(versions)], feed), prefetch=32)

    async def _trigger(self, saga: Saga[Any], feed: Feed, events: list[Event], redelivered: bool) -> bool:
        await asyncio.gather(*trigger(saga, events, self.sender, feed.routes[0]))
        return True

    async def _wake_unless_draining(self) -> bool:
        return not self.draining and await self.wake()

    async def drain(self) -> None:
        """Take on nothing new, and see through what has been started."""
        self.draining = True
        await self.receiver.stop()
        await self.work.wait()

    async def close(self) -> None:
        self.draining = True
        await asyncio.gather(self.duties.cancel(), self.work.cancel())
