"""The worker's process role. It connects the dispatcher to each step's queues, and polls for parked commands."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.triggers import command_for
from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Command, Event, Pace, Start, key_of
from sagaflow.process import eras, refusals
from sagaflow.process.environment import Environment
from sagaflow.process.queues import participant_queues
from sagaflow.process.retention import Pruner
from sagaflow.process.role import ProcessRole
from sagaflow.process.shortcut import LocalOrchestrator
from sagaflow.process.versions import check_modes
from sagaflow.store.eras import inbox_of
from sagaflow.store.inbox import Records, Write
from sagaflow.transport.receiver import OnEnvelopes
from sagaflow.transport.topology import QueueSpec
from sagaflow.worker import inquiries
from sagaflow.worker.dispatcher import Dispatcher
from sagaflow.worker.shortcut import Shortcut

KEEP_ALIVE_EVERY = 0.05
COMMAND_PREFETCH_BYTES = 64 << 20
"""For each queue. It leaves room for the default concurrency at the largest payload."""
WAKE_BATCH = 256
WAKE_BYTES = 8 << 20
"""Both are for each step. More of its parked commands are read when fewer than half of this are left."""


class _BatchedRecords:
    """Each command reads and writes its own record. Those that do so at the same time share a round trip."""

    def __init__(self, tasks: Tasks, store: Records) -> None:
        self._read, self._write = Batcher(tasks, store.read).submit, Batcher(tasks, store.write).submit
        self._store = store

    async def is_fenced(self, saga: str, era: float) -> bool:
        return await retry_while_unavailable(partial(self._store.is_fenced, saga, era))

    async def read(self, keys: Sequence[str]) -> list[tuple[Record, float]]:
        return [await self._read(keys[0])] if len(keys) == 1 else await asyncio.gather(*map(self._read, keys))

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        return [await self._write(writes[0])] if len(writes) == 1 else await asyncio.gather(*map(self._write, writes))


class Worker(ProcessRole):
    def __init__(self, app: App, environment: Environment, work: Tasks | None = None) -> None:
        super().__init__(app, environment, work)
        self._store = environment.database.inbox(environment.namespace)
        self._dispatcher = Dispatcher(app, environment, _BatchedRecords(self.work, self._store), self.publisher)
        self._woken: dict[str, dict[str, int]] = {}
        """For each step, the key and size of each parked command that is being dispatched."""

    def shortcut_to(self, orchestrator: LocalOrchestrator) -> Shortcut:
        return Shortcut(self._dispatcher, orchestrator, self.publisher, self.work)

    def queues(self) -> list[QueueSpec]:
        participants = self.app.participants.values()
        return [spec for one in participants for spec in participant_queues(self.app, one, self.topology)]

    async def prepare(self) -> None:
        sagas = [spec.subject for spec in self.queues() if spec.kind == "starts"]
        await check_modes(self.app, self.environment.database.runs(self.environment.namespace), sagas)
        await super().prepare()

    async def start(self) -> None:
        await self._dispatcher.open()
        self._woken = {contract: {} for contract, _ in self._dispatcher.lanes}
        self.duties.every(KEEP_ALIVE_EVERY, self._keep_alive)
        self.duties.every(refusals.POLL, self._dispatcher.choreographer.refusals.dead_letter_untold)
        if store := self.environment.database.eras(self.environment.namespace):
            keeper = eras.EraKeeper(self.environment, store, dict.fromkeys(map(inbox_of, self.app.participants), ()))
            self.duties.every(eras.LOOK_EVERY, keeper.look)
        if address := self._dispatcher.choreographer.open_address():
            await self.receiver.listen([self.topology.answers(address)], self._receive_paces, prefetch=16)
        await super().start()

    async def listen(self, spec: QueueSpec) -> None:
        if spec.kind == "starts":
            return await self.receiver.listen(spec.routes, self._receive_starts, prefetch=32)
        lane = self._dispatcher.lanes[spec.subject, spec.kind == "undo"]
        owner = lane.participant.definition
        on_envelopes: OnEnvelopes = partial(self._receive_events, owner) if spec.kind == "events" else self._receive
        # It takes no more than it can start at once, so that slow work is left for other workers.
        await self.receiver.listen(spec.routes, on_envelopes, prefetch=lane.size, prefetch_bytes=COMMAND_PREFETCH_BYTES)

    async def prune(self, pruner: Pruner) -> bool:
        return await pruner.prune_inbox()

    async def drain(self) -> None:
        self._dispatcher.draining = True
        await super().drain()

    async def close(self) -> None:
        await super().close()
        await self._dispatcher.close()

    async def _receive(self, commands: list[Command], redelivered: bool) -> bool:
        self.environment.database_clock.check_sender(commands[0])
        if len(commands) == 1:
            return await self._take(commands[0], redelivered)
        return all(await asyncio.gather(*[self._take(command, redelivered) for command in commands]))

    def _take(self, command: Command, redelivered: bool) -> Awaitable[bool]:
        if command.inquiry:
            return inquiries.answer(command, command.inquiry, self.environment, self.publisher)
        return self._dispatcher.dispatch(command, redelivered=redelivered)

    async def _receive_events(self, owner: Participant, events: list[Event], redelivered: bool) -> bool:
        self.warn_of_namesakes(events)
        return await self._receive([command_for(owner, event) for event in events], redelivered)

    async def _receive_starts(self, starts: list[Start], redelivered: bool) -> bool:
        await asyncio.gather(*map(self._dispatcher.choreographer.start, starts))
        return True

    async def _receive_paces(self, paces: list[Pace], redelivered: bool) -> bool:
        for pace in paces:
            if isinstance(pace, Pace):
                self.publisher.learn_pace(pace)
        return True

    async def wake(self) -> bool:
        with_room = [
            contract
            for contract, sizes in self._woken.items()
            if len(sizes) < WAKE_BATCH // 2 and sum(sizes.values()) < WAKE_BYTES // 2
        ]
        for command, size in await self._store.due(with_room, self.environment.clock(), WAKE_BATCH, WAKE_BYTES):
            if (key := key_of(command)) not in self._woken[command.contract]:
                self._woken[command.contract][key] = size
                self.work.spawn(self._dispatch_woken(key, command))
        return False

    async def _dispatch_woken(self, key: str, command: Command) -> None:
        try:
            await self._dispatcher.dispatch(command, woken=True)
        finally:
            del self._woken[command.contract][key]

    async def _keep_alive(self) -> None:
        for execution in self._dispatcher.to_keep_alive():
            self.work.spawn(execution.keep_alive())
