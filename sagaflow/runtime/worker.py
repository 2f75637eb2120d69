"""The worker: feed the performer from each step's queues and from the commands parked in the inbox."""

import asyncio
import secrets
from collections.abc import Sequence
from functools import partial

from sagaflow.core import inbox
from sagaflow.core.app import App
from sagaflow.core.chain import first_participant
from sagaflow.core.messages import Command, Event, Pace, Start
from sagaflow.core.participant import Subscription
from sagaflow.core.triggers import command_for
from sagaflow.runtime.batcher import Batcher
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.performer import Performer
from sagaflow.runtime.role import Role
from sagaflow.runtime.tasks import Tasks
from sagaflow.store.inbox import InboxStore, Write

TEND_EVERY = 0.05
WAKE_BATCH = 256


class _Batched:
    """Each job reads and writes its own record, and those that do so at the same time share a round trip."""

    def __init__(self, tasks: Tasks, store: InboxStore) -> None:
        self._read, self._write = Batcher(tasks, store.read).submit, Batcher(tasks, store.write).submit

    async def read(self, keys: Sequence[str]) -> list[tuple[inbox.Record, float]]:
        return [await self._read(keys[0])] if len(keys) == 1 else await asyncio.gather(*map(self._read, keys))

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        return [await self._write(writes[0])] if len(writes) == 1 else await asyncio.gather(*map(self._write, writes))


class Worker(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(environment)
        self._store = InboxStore(environment.database, environment.namespace)
        self._app = app
        self._performer = Performer(app, environment, _Batched(self.work, self._store), self.sender)
        self._woken: dict[str, set[str]] = {}
        """For each step, the records that were found due and are being dealt with."""

    async def listen(self) -> None:
        await self._performer.open()
        self.duties.every(TEND_EVERY, self._tend)
        topology, listen = self.topology, self.receiver.listen
        if any(saga.plan.choreographed for saga in self._app.all_sagas()):
            address = self._performer.address = secrets.token_hex(8)
            await listen([topology.answers(address)], self._learn, prefetch=100)
        for (contract, urgent), lane in self._performer.lanes.items():
            self._woken[contract] = set()
            participant = lane.service.participant
            # No more than it can start at once, so that a worker does not hoard slow work.
            if (subscription := participant.subscriptions.get(contract)) is None:
                await listen([topology.commands(contract, urgent)], self._receive, prefetch=lane.size)
            elif not urgent:
                route = topology.subscription(participant.name, subscription.event)
                await listen([route], partial(self._receive_events, subscription), prefetch=lane.size)
        for saga in self._app.newest_sagas():
            if first_participant(self._app.sagas, saga.name) in self._app.participants:
                await listen([topology.starts(saga.name)], self._receive_starts, prefetch=32)
                if saga.plan.choreographed:
                    await self.listen_for_triggers(saga)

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

    async def _receive_events(self, subscription: Subscription, events: list[Event], redelivered: bool) -> bool:
        return await self._receive([command_for(subscription, event) for event in events], redelivered)

    async def _receive_starts(self, starts: list[Start], redelivered: bool) -> bool:
        await asyncio.gather(*map(self._performer.start, starts))
        return True

    async def _learn(self, paces: list[Pace], redelivered: bool) -> bool:
        for pace in paces:
            if isinstance(pace, Pace):
                self.sender.learn(pace)
        return True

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
