"""The worker: consume each step's queues, run commands within bounds, reply, and only then ack."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field

from sagaflow.core import inbox
from sagaflow.core.app import App
from sagaflow.core.limits import describe
from sagaflow.core.messages import Command
from sagaflow.core.participant import Participant
from sagaflow.runtime.batcher import Batcher
from sagaflow.runtime.calling import live
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.job import Job, Records, Service
from sagaflow.runtime.role import Role
from sagaflow.store.inbox import InboxStore
from sagaflow.transport.topology import is_urgent

QUICK = 0.05
"""Handlers that take less than this on average are sent their commands in packs."""
TEND_EVERY = 0.05
WAKE_BATCH = 256


@dataclass
class _Lane:
    """One queue's share of the worker, so that a slow step starves no other."""

    service: Service
    size: int
    slots: asyncio.Semaphore = field(init=False)
    pace: float | None = None
    """A moving average of the handler's time."""

    def __post_init__(self) -> None:
        self.slots = asyncio.Semaphore(self.size)


class Worker(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(environment)
        self._participants = app.participants.values()
        self._store = InboxStore(environment.database, environment.namespace)
        self._records = Records(
            Batcher(self.work, self._store.read).submit, Batcher(self.work, self._store.write).submit
        )
        # Lanes bound the threads in use. The rest are for handlers that hang, since a thread cannot be cancelled.
        self._threads = ThreadPoolExecutor(10_000, "sagaflow-handler")
        self._lifespans = AsyncExitStack()
        self._lanes: dict[tuple[str, bool], _Lane] = {}
        self._jobs: dict[str, list[Job]] = {}
        self._woken: dict[str, set[str]] = {}
        self._suspects = asyncio.Lock()

    async def listen(self) -> None:
        for participant in self._participants:
            await self._open(participant)
        for (contract, urgent), lane in self._lanes.items():
            route = self.environment.topology.commands(contract, urgent)
            # No more than it can start at once, so that a worker does not hoard slow work.
            await self.receiver.listen([route], self._receive, prefetch=lane.size)

    async def start(self) -> None:
        await super().start()
        self.duties.every(TEND_EVERY, self.tend)

    async def close(self) -> None:
        await super().close()
        self._threads.shutdown(wait=False)
        await self._lifespans.aclose()

    async def _open(self, participant: Participant) -> None:
        environment = self.environment
        if participant.setup:
            async with environment.database.transaction(exclusive=True) as transaction:
                await participant.setup(transaction.connection)
                await transaction.commit()
        state = await self._lifespans.enter_async_context(live(participant))
        service = Service(participant, state, environment, self._records, self._threads, self.log)
        for step in participant.steps:
            self._woken[step.contract] = set()
            for urgent in (False, True):
                handler = participant.handlers.get((step.contract, "compensation" if urgent else "action"))
                size = environment.concurrency
                if handler and handler.transactional:
                    size = min(size, max(1, environment.connections // 2))
                self._lanes[step.contract, urgent] = _Lane(service, size)

    async def _receive(self, commands: list[Command], redelivered: bool) -> bool:
        if len(commands) == 1:
            return await self._perform(commands[0], redelivered=redelivered)
        return all(await asyncio.gather(*[self._perform(command, redelivered=redelivered) for command in commands]))

    async def wake(self) -> bool:
        hungry = [contract for contract, keys in self._woken.items() if len(keys) < WAKE_BATCH // 2]
        for command in await self._store.due(hungry, self.environment.clock(), WAKE_BATCH):
            if (key := inbox.key_of(command)) not in (woken := self._woken[command.contract]):
                woken.add(key)
                task = self.work.spawn(self._perform(command, woken=True))
                task.add_done_callback(lambda _, woken=woken, key=key: woken.discard(key))  # type: ignore[misc]
        return False

    async def tend(self) -> None:
        now = self.environment.clock()
        for jobs in self._jobs.values():
            for job in jobs:
                if job.needs_tending(now):
                    self.work.spawn(job.tend(self.sender.send))

    async def _perform(self, command: Command, *, redelivered: bool = False, woken: bool = False) -> bool:
        """Return False if the command was not started, because the worker is draining."""
        key, lane, job = inbox.key_of(command), self._lanes[command.contract, is_urgent(command)], None
        if self._is_under_way(key, command):
            return True
        try:
            async with lane.slots:
                if self.draining:
                    return False
                record, pruned_before = await self._records.read(key)
                if self._is_under_way(key, command):
                    return True
                job = Job(lane.service, command, record, woken=woken)
                self._jobs.setdefault(key, []).append(job)
                crashes = 0 if record.outcome else record.crashes + (record.lease_until is not None)
                async with self._suspects if crashes >= inbox.RUN_ALONE_AFTER else nullcontext():
                    reply = await job.run(pruned_before, redelivered=redelivered)
            if job.took is not None:
                lane.pace = job.took if lane.pace is None else 0.9 * lane.pace + 0.1 * job.took
            if reply:
                reply.quick = lane.pace is not None and lane.pace < QUICK
                await self.sender.send(reply)
                await job.replied()
        except Exception as error:
            self.log.exception("inbox record cannot be read or written", run_id=command.id, step=command.step)
            await self.bury(command, f"its inbox record cannot be read or written: {describe(error)}")
            if woken:
                await asyncio.sleep(inbox.LEASE)  # It is still due. Do not take it up again at once.
        finally:
            if job:
                self._jobs[key].remove(job)
                if not self._jobs[key]:
                    del self._jobs[key]
        return True

    def _is_under_way(self, key: str, command: Command) -> bool:
        return key in self._jobs and any(not inbox.supersedes(command, job.command) for job in self._jobs[key])
