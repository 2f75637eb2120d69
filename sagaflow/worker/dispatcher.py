"""Carrying out commands within bounds: a share of the worker for each step, and one job for each record."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field, replace

from sagaflow.core import inbox
from sagaflow.core.choreography import hops
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Handler, Participant
from sagaflow.core.engine import rules
from sagaflow.core.inbox import Decision
from sagaflow.core.protocol.errors import Conflict
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Command, Envelope, Pace, Start, key_of
from sagaflow.core.protocol.status import IN_DOUBT, NOT_DONE
from sagaflow.process.environment import Publisher, Resources
from sagaflow.process.triggers import defer_start
from sagaflow.store.inbox import Write
from sagaflow.transport.topology import Topology, is_urgent
from sagaflow.worker.execution import Execution
from sagaflow.worker.participant import Records, RunningParticipant
from sagaflow.worker.startup import check_sessions, live, set_up
from sagaflow.worker.transactions import Transactions

QUICK = 0.05
"""Handlers that take less than this on average are sent their commands in packs."""
PACE_EVERY = 10.0


@dataclass
class Lane:
    """One queue's share of the worker, so that a slow step starves no other."""

    service: RunningParticipant
    size: int
    slots: asyncio.Semaphore = field(init=False)
    pace: float | None = None
    """A moving average of the handler's time."""
    waiting: int = 0
    told: set[str] = field(default_factory=set)
    """The neighbours in a choreography that have lately been told of the pace."""
    told_of: tuple[bool, float] | None = None

    def __post_init__(self) -> None:
        self.slots = asyncio.Semaphore(self.size)

    async def __aenter__(self) -> None:
        self.waiting += 1
        try:
            await self.slots.acquire()
        finally:
            self.waiting -= 1

    async def __aexit__(self, *_: object) -> None:
        self.slots.release()

    @property
    def is_quick(self) -> bool:
        return self.pace is not None and self.pace < QUICK


class Dispatcher:
    def __init__(self, app: App, resources: Resources, records: Records, publisher: Publisher) -> None:
        self.lanes: dict[tuple[str, bool], Lane] = {}
        """By contract, and whether it is the urgent one."""
        self.services: dict[str, RunningParticipant] = {}
        self.draining = False
        self.address: str | None = None
        """Where neighbours in a choreography can send their pace."""
        self._app = app
        self._resources = resources
        self._records = records
        self._publisher = publisher
        self._log = resources.log
        # Lanes bound the threads in use. The rest are for handlers that hang, since a thread cannot be cancelled.
        self._threads = ThreadPoolExecutor(10_000, "sagaflow-handler")
        self._lifespans = AsyncExitStack()
        self._transactions = Transactions()
        self._executions: dict[str, list[Execution]] = {}
        self._suspects = asyncio.Lock()

    async def open(self) -> None:
        for participant in self._app.participants.values():
            await self._open(participant)

    async def close(self) -> None:
        await self._transactions.tasks.cancel()
        self._threads.shutdown(wait=False)
        await self._lifespans.aclose()

    async def _open(self, participant: Participant) -> None:
        resources = self._resources
        if resources.migrate:
            await set_up(participant, resources.database)
        await check_sessions(participant, resources.database)
        state = await self._lifespans.enter_async_context(live(participant))
        service = RunningParticipant(
            participant,
            state,
            self._app.sagas,
            resources,
            self._records,
            self._publisher,
            self._threads,
            self._app.middleware,
        )
        self.services[participant.name] = service
        for step in participant.steps:
            for urgent in (False, True):
                handler = participant.handlers.get((step.contract, "compensation" if urgent else "action"))
                self.lanes[step.contract, urgent] = Lane(service, self._share(handler))

    def _share(self, handler: Handler | None) -> int:
        resources = self._resources
        if handler and handler.batch:
            return 2 * handler.batch  # The next batch gathers while one runs.
        if handler and handler.transactional:
            return min(resources.concurrency, max(1, resources.connections // 2))
        return resources.concurrency

    def backlog(self) -> int:
        """How many quick commands are waiting their turn."""
        return sum(lane.waiting for lane in self.lanes.values() if lane.waiting and lane.is_quick)

    def untended(self) -> list[Execution]:
        """The jobs that have a heartbeat to pass on or a lease to renew."""
        now = self._resources.clock()
        return [
            execution
            for executions in self._executions.values()
            for execution in executions
            if execution.needs_tending(now)
        ]

    def is_under_way(self, command: Command) -> bool:
        """Whether a job here will answer this command too."""
        executions = () if command.hold else self._executions.get(key_of(command), ())
        return any(
            not execution.command.hold and not inbox.supersedes(command, execution.command) for execution in executions
        )

    async def dispatch(self, command: Command, *, redelivered: bool = False, woken: bool = False) -> bool:
        """Return once any reply is safe. Return False if the command was not started, because of draining."""
        key, lane, execution = key_of(command), self.lanes[command.contract, is_urgent(command)], None
        if key in self._executions and self.is_under_way(command):
            return True
        try:
            found, handler = None, lane.service.handler(command)
            if handler and not (redelivered or woken or command.settle):
                if not handler.transactional:
                    found = inbox.Record(), 0.0  # A claim is a compare-and-set, so it may assume that there is none.
                elif lane.is_quick:
                    (found,) = await self._records.read([key])  # Ahead of the slot, so that a pack shares one read.
            async with lane:
                if self.draining:
                    return False
                record, _ = found = found or (await self._records.read([key]))[0]
                if key in self._executions and self.is_under_way(command):
                    return True
                execution = Execution(lane.service, command, found, woken=woken)
                self._executions.setdefault(key, []).append(execution)
                crashes = 0 if record.outcome else record.crashes + (record.lease_until is not None)
                async with self._suspects if crashes >= inbox.RUN_ALONE_AFTER else nullcontext():
                    decision = await execution.run(self._transactions.run, redelivered=redelivered)
            if execution.took is not None:
                lane.pace = execution.took if lane.pace is None else 0.9 * lane.pace + 0.1 * execution.took
            if decision.reply:
                await self._publish(lane, command, decision)
                await execution.replied(decision.reply.outcome)
        except Exception as error:
            self._log.exception("inbox record cannot be read or written", run_id=command.id, step=command.step)
            await self._reject(command, f"its inbox record cannot be read or written: {describe(error)}")
            if woken:
                await asyncio.sleep(inbox.LEASE)  # It is still due. Do not take it up again at once.
        finally:
            if execution:
                self._executions[key].remove(execution)
                if not self._executions[key]:
                    del self._executions[key]
        return True

    async def _publish(self, lane: Lane, command: Command, decision: Decision) -> None:
        reply = decision.reply
        assert reply
        reply.quick = lane.is_quick
        messages: list[Envelope]
        if not command.event:
            messages = hops.outgoing(decision, command.watcher, self.address)
            messages += self._pace(lane, command)
        elif reply.outcome in NOT_DONE or reply.outcome in IN_DOUBT:
            why = f'"{command.contract}" gave up on it ({reply.outcome}): {reply.message or "no record"}'
            return await self._reject(command, why)
        else:
            messages = [*decision.onward]
        if reply.code == "deferred" and not reply.attempts:
            self._log.warning("command deferred", run_id=command.id, step=command.step, reason=reply.message)
        for publish in self._publisher.send(messages):
            await publish

    def _pace(self, lane: Lane, command: Command) -> list[Pace]:
        if command.sender is None:
            return []
        if lane.told_of != (news := (lane.is_quick, self._resources.clock() // PACE_EVERY)):
            lane.told_of, lane.told = news, set()
        if command.sender in lane.told:
            return []
        lane.told.add(command.sender)
        return [Pace(client=command.sender, contract=command.contract, direction=command.direction, quick=news[0])]

    async def _reject(self, command: Command, reason: str) -> None:
        if (event := command.event) is None:
            return await self._publisher.dead_letter(command, reason)
        route = Topology(self._resources.namespace).subscription(command.contract.partition(".")[0], event.name)
        await self._publisher.dead_letter(replace(event, data=command.input, round=command.round + 1), reason, route)

    async def start(self, start: Start) -> None:
        """Record a choreographed run, as its first participant, and send its first command."""
        try:
            moved = await self._record(start)
        except Conflict as error:
            rules.refuse(moved := rules.TransitionResult(None), start, error)
        except Exception as error:
            self._log.exception("inbox record cannot be read or written", run_id=start.id, saga=start.saga)
            return await self._publisher.dead_letter(
                start, f"its inbox record cannot be read or written: {describe(error)}"
            )
        if start in moved.messages:
            await defer_start(start, self._log)
        for publish in [
            *self._publisher.send(moved.messages),
            *(self._publisher.dead_letter(*why) for why in moved.rejected),
        ]:
            await publish

    async def _record(self, start: Start) -> rules.TransitionResult:
        resources, sagas = self._resources, self._app.sagas
        key = hops.start_key(resources.namespace, start.id)
        record, moved = hops.record_start(sagas, start, now := resources.clock(), resources.mint())
        is_new = record is not None and (await self._records.write([Write(key, "start", record, now)]))[0]
        if not is_new:
            ((record, _),) = await self._records.read([key])
        if record and record.hop:
            messages = hops.answer_start(sagas, record, start, self.address, repeat=not is_new)
            return rules.TransitionResult(None, messages=messages)
        return moved
