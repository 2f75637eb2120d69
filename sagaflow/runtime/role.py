"""What orchestrators and workers have in common: their plumbing, and how they stop."""

import asyncio
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from sagaflow.core.messages import Event
from sagaflow.core.saga import Saga
from sagaflow.runtime.calling import trigger
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.receiver import Receiver
from sagaflow.runtime.sender import Sender
from sagaflow.runtime.tasks import Tasks
from sagaflow.transport.topology import Topology

POLL = 0.2
"""How often a process looks for runs, or parked commands, whose time has come."""


class Role(ABC):
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.topology = Topology(environment.namespace)
        self.work = Tasks()
        """What draining waits for."""
        self.duties = Tasks()
        self.sender = Sender(environment.transport, self.topology, self.work)
        self.receiver = Receiver(environment.transport, self.topology, self.sender, self.work)
        self.draining = False

    @abstractmethod
    async def listen(self) -> None:
        """Start consuming."""

    @abstractmethod
    async def wake(self) -> bool:
        """Take up whatever in the database is due. Return True if there may be more."""

    async def start(self) -> None:
        await self.listen()
        self.duties.every(POLL, self._wake_unless_draining)

    async def listen_for_triggers(self, saga: Saga[Any]) -> None:
        for name in saga.triggers:
            await self.receiver.listen(
                [self.topology.trigger(saga.name, name)], partial(self._trigger, saga), prefetch=32
            )

    async def _trigger(self, saga: Saga[Any], events: list[Event], redelivered: bool) -> bool:
        await asyncio.gather(*trigger(saga, events, self.sender))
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
