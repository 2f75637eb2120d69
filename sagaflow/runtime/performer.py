"""Carrying out commands within bounds: a share of the worker for each step, and one job for each record."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field

from sagaflow.core import inbox
from sagaflow.core.app import App
from sagaflow.core.limits import describe
from sagaflow.core.messages import Command
from sagaflow.core.participant import Participant
from sagaflow.runtime.calling import live
from sagaflow.runtime.environment import Outbox, Resources
from sagaflow.runtime.job import Job, Records, Service
from sagaflow.transport.topology import is_urgent

QUICK = 0.05
"""Handlers that take less than this on average are sent their commands in packs."""


@dataclass
class Lane:
    """One queue's share of the worker, so that a slow step starves no other."""

    service: Service
    size: int
    slots: asyncio.Semaphore = field(init=False)
    pace: float | None = None
    """A moving average of the handler's time."""

    def __post_init__(self) -> None:
        self.slots = asyncio.Semaphore(self.size)


class Performer:
    def __init__(self, app: App, resources: Resources, records: Records, outbox: Outbox) -> None:
        self.lanes: dict[tuple[str, bool], Lane] = {}
        """By contract, and whether it is the urgent one."""
        self.services: dict[str, Service] = {}
        self.draining = False
        self._app = app
        self._resources = resources
        self._records = records
        self._outbox = outbox
        self._log = resources.log
        # Lanes bound the threads in use. The rest are for handlers that hang, since a thread cannot be cancelled.
        self._threads = ThreadPoolExecutor(10_000, "sagaflow-handler")
        self._lifespans = AsyncExitStack()
        self._jobs: dict[str, list[Job]] = {}
        self._suspects = asyncio.Lock()

    async def open(self) -> None:
        for participant in self._app.participants.values():
            await self._open(participant)

    async def close(self) -> None:
        self._threads.shutdown(wait=False)
        await self._lifespans.aclose()

    async def _open(self, participant: Participant) -> None:
        resources = self._resources
        if participant.setup:
            async with resources.database.transaction(exclusive=True) as transaction:
                await participant.setup(transaction.connection)
                await transaction.commit()
        state = await self._lifespans.enter_async_context(live(participant))
        service = Service(participant, state, resources, self._records, self._outbox, self._threads)
        self.services[participant.name] = service
        for step in participant.steps:
            for urgent in (False, True):
                handler = participant.handlers.get((step.contract, "compensation" if urgent else "action"))
                size = resources.concurrency
                if handler and handler.transactional:
                    size = min(size, max(1, resources.connections // 2))
                self.lanes[step.contract, urgent] = Lane(service, size)

    def untended(self) -> list[Job]:
        """The jobs that have a heartbeat to pass on or a lease to renew."""
        now = self._resources.clock()
        return [job for jobs in self._jobs.values() for job in jobs if job.needs_tending(now)]

    async def perform(self, command: Command, *, redelivered: bool = False, woken: bool = False) -> bool:
        """Return once any reply is safe. Return False if the command was not started, because of draining."""
        key, lane, job = inbox.key_of(command), self.lanes[command.contract, is_urgent(command)], None
        if self.is_under_way(command):
            return True
        try:
            async with lane.slots:
                if self.draining:
                    return False
                # A claim is a compare-and-set, so it may assume that a fresh command has no record yet.
                handler = lane.service.handler(command)
                fresh = not (redelivered or woken or command.settle) and handler and not handler.transactional
                record, _ = found = (inbox.Record(), 0.0) if fresh else await self._records.read(key)
                if self.is_under_way(command):
                    return True
                job = Job(lane.service, command, found, woken=woken)
                self._jobs.setdefault(key, []).append(job)
                crashes = 0 if record.outcome else record.crashes + (record.lease_until is not None)
                async with self._suspects if crashes >= inbox.RUN_ALONE_AFTER else nullcontext():
                    reply = await job.run(redelivered=redelivered)
            if job.took is not None:
                lane.pace = job.took if lane.pace is None else 0.9 * lane.pace + 0.1 * job.took
            if reply:
                reply.quick = lane.pace is not None and lane.pace < QUICK
                await job.send(reply)
        except Exception as error:
            self._log.exception("inbox record cannot be read or written", run_id=command.id, step=command.step)
            await self._outbox.reject(command, f"its inbox record cannot be read or written: {describe(error)}")
            if woken:
                await asyncio.sleep(inbox.LEASE)  # It is still due. Do not take it up again at once.
        finally:
            if job:
                self._jobs[key].remove(job)
                if not self._jobs[key]:
                    del self._jobs[key]
        return True

    def is_under_way(self, command: Command) -> bool:
        """Whether a job here will answer this command too."""
        jobs = self._jobs.get(inbox.key_of(command))
        return jobs is not None and any(not inbox.supersedes(command, job.command) for job in jobs)
