"""The worker: feed the performer from each step's queues and from the commands parked in the inbox."""

import asyncio

from sagaflow.core import inbox
from sagaflow.core.app import App
from sagaflow.core.messages import Command
from sagaflow.runtime.batcher import Batcher
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.job import Records
from sagaflow.runtime.performer import Performer
from sagaflow.runtime.role import Role
from sagaflow.store.inbox import InboxStore

TEND_EVERY = 0.05
WAKE_BATCH = 256


class Worker(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(environment)
        self._store = InboxStore(environment.database, environment.namespace)
        records = Records(Batcher(self.work, self._store.read).submit, Batcher(self.work, self._store.write).submit)
        self._performer = Performer(app, environment, records, self.sender)
        self._woken: dict[str, set[str]] = {}
        """For each step, the records that were found due and are being dealt with."""

    async def listen(self) -> None:
        await self._performer.open()
        self.duties.every(TEND_EVERY, self._tend)
        for (contract, urgent), lane in self._performer.lanes.items():
            self._woken[contract] = set()
            # No more than it can start at once, so that a worker does not hoard slow work.
            await self.receiver.listen([self.topology.commands(contract, urgent)], self._receive, prefetch=lane.size)

    async def drain(self) -> None:
        self._performer.draining = True
        await super().drain()

    async def close(self) -> None:
        await super().close()
        await self._performer.close()

    async def _receive(self, commands: list[Command], redelivered: bool) -> bool:
        perform = self._performer.perform
        if len(commands) == 1:
            return await perform(commands[0], redelivered=redelivered)
        return all(await asyncio.gather(*[perform(command, redelivered=redelivered) for command in commands]))

    async def wake(self) -> bool:
        hungry = [contract for contract, keys in self._woken.items() if len(keys) < WAKE_BATCH // 2]
        for command in await self._store.due(hungry, self.environment.clock(), WAKE_BATCH):
            if (key := inbox.key_of(command)) not in self._woken[command.contract]:
                self._woken[command.contract].add(key)
                self.work.spawn(self._perform_woken(key, command))
        return False

    async def _perform_woken(self, key: str, command: Command) -> None:
        try:
            await self._performer.perform(command, woken=True)
        finally:
            self._woken[command.contract].discard(key)

    async def _tend(self) -> None:
        for job in self._performer.untended():
            self.work.spawn(job.tend())
