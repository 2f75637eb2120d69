"""The worker: feed the performer from each step's queues and from the commands parked in the inbox."""

import asyncio
import secrets
from collections.abc import Sequence
from functools import partial

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core import inbox
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Subscription
from sagaflow.core.definition.triggers import command_for
from sagaflow.core.protocol.messages import Command, Event, Pace, Start, key_of
from sagaflow.process.environment import Environment
from sagaflow.process.queues import participant_queues
from sagaflow.process.retention import Pruner
from sagaflow.process.role import ProcessRole
from sagaflow.store.inbox import InboxStore, Write
from sagaflow.transport.receiver import OnEnvelopes
from sagaflow.transport.topology import QueueSpec
from sagaflow.worker.dispatcher import Dispatcher
from sagaflow.worker.reply_buffer import ReplyBuffer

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


class Worker(ProcessRole):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(app, environment)
        self._store = InboxStore(environment.database, environment.namespace)
        publisher = ReplyBuffer(self.publisher, self.work, lambda: self._dispatcher.backlog())
        self._dispatcher: Dispatcher = Dispatcher(app, environment, _Batched(self.work, self._store), publisher)
        self._woken: dict[str, set[str]] = {}
        """For each step, the records that were found due and are being dealt with."""

    def queues(self) -> list[QueueSpec]:
        participants = self.app.participants.values()
        return [
            spec for participant in participants for spec in participant_queues(self.app, participant, self.topology)
        ]

    async def start(self) -> None:
        await self._dispatcher.open()
        self._woken = {contract: set() for contract, _ in self._dispatcher.lanes}
        self.duties.every(TEND_EVERY, self._tend)
        chains = [saga for saga in self.app.all_sagas() if saga.plan.choreographed]
        if any(step.contract in self._woken for saga in chains for step in saga.plan.steps):
            address = self._dispatcher.address = secrets.token_hex(8)
            await self.receiver.listen([self.topology.answers(address)], self._learn, prefetch=100)
        await super().start()

    async def listen(self, spec: QueueSpec) -> None:
        if spec.kind == "starts":
            return await self.receiver.listen(spec.routes, self._receive_starts, prefetch=32)
        lane = self._dispatcher.lanes[spec.subject, spec.kind == "undo"]
        subscription = lane.service.participant.subscriptions.get(spec.subject)
        on_envelopes: OnEnvelopes = partial(self._receive_events, subscription) if subscription else self._receive
        # No more than it can start at once, so that a worker does not hoard slow work.
        await self.receiver.listen(spec.routes, on_envelopes, prefetch=lane.size)

    async def prune(self, pruner: Pruner) -> bool:
        return await pruner.prune_inbox()

    async def drain(self) -> None:
        self._dispatcher.draining = True
        await super().drain()

    async def close(self) -> None:
        await super().close()
        await self._dispatcher.close()

    async def _receive(self, commands: list[Command], redelivered: bool) -> bool:
        dispatch = self._dispatcher.dispatch
        if len(commands) == 1:
            return await dispatch(commands[0], redelivered=redelivered)
        return all(await asyncio.gather(*[dispatch(command, redelivered=redelivered) for command in commands]))

    async def _receive_events(self, subscription: Subscription, events: list[Event], redelivered: bool) -> bool:
        return await self._receive([command_for(subscription, event) for event in events], redelivered)

    async def _receive_starts(self, starts: list[Start], redelivered: bool) -> bool:
        await asyncio.gather(*map(self._dispatcher.start, starts))
        return True

    async def _learn(self, paces: list[Pace], redelivered: bool) -> bool:
        for pace in paces:
            if isinstance(pace, Pace):
                self.publisher.learn(pace)
        return True

    async def wake(self) -> bool:
        hungry = [contract for contract, keys in self._woken.items() if len(keys) < WAKE_BATCH // 2]
        for command in await self._store.due(hungry, self.environment.clock(), WAKE_BATCH):
            if (key := key_of(command)) not in self._woken[command.contract]:
                self._woken[command.contract].add(key)
                self.work.spawn(self._dispatch_woken(key, command))
        return False

    async def _dispatch_woken(self, key: str, command: Command) -> None:
        try:
            await self._dispatcher.dispatch(command, woken=True)
        finally:
            self._woken[command.contract].discard(key)

    async def _tend(self) -> None:
        for execution in self._dispatcher.untended():
            self.work.spawn(execution.tend())
