"""The way of every command through a worker: wait for a slot, go through the inbox, and publish what is owed.

The test kit runs it too, with another publisher and clock.
"""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext

from msgspec.structs import replace

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core import inbox
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Handler, Participant
from sagaflow.core.inbox import Decision, leases
from sagaflow.core.inbox.commands import RUN_ALONE_AFTER
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Command, Envelope, Reply, key_of
from sagaflow.core.protocol.status import IN_DOUBT, NOT_DONE, Outcome
from sagaflow.process.environment import Resources
from sagaflow.store.inbox import Records
from sagaflow.transport.publisher import Publication, Publisher, all_confirmed, all_confirmed_however_late
from sagaflow.transport.topology import Topology, is_urgent
from sagaflow.worker import snapshots
from sagaflow.worker.choreography import Choreographer
from sagaflow.worker.execution import Execution
from sagaflow.worker.lane import Lane, Slot
from sagaflow.worker.participant import RunningParticipant
from sagaflow.worker.reply_buffer import ReplyBuffer
from sagaflow.worker.startup import adapter_of, live, set_up
from sagaflow.worker.transactions import Transactions

MAX_UNCONFIRMED_NOTICES = 4096


class Dispatcher:
    def __init__(self, app: App, resources: Resources, records: Records, publisher: Publisher) -> None:
        self.lanes: dict[tuple[str, bool], Lane] = {}
        """By contract, and by whether it is for the urgent queue."""
        self.participants: dict[str, RunningParticipant] = {}
        self.choreographer = Choreographer(app, resources, records, publisher)
        self.draining = False
        self.variables = contextvars.copy_context()
        """The context variables as the lifespans have left them."""
        self._app = app
        self._resources = resources
        self._records = records
        self._publisher = publisher
        self._log = resources.log
        # Lanes bound the threads in use. The rest are for handlers that hang, since a thread cannot be cancelled.
        self._threads = ThreadPoolExecutor(10_000, "sagaflow-handler")
        self._lifespans = AsyncExitStack()
        self._tasks = Tasks()
        self._transactions = Transactions(self._tasks)
        self._buffer = ReplyBuffer(self._tasks, self._backlog)
        self._executions: dict[str, list[Execution]] = {}
        """By the key of their record."""
        self._connections = asyncio.Semaphore(resources.connections)
        self._run_alone = asyncio.Lock()
        self._notices: set[asyncio.Future[bool]] = set()
        """The `retrying` replies that are still being sent after a first failure."""

    async def open(self) -> None:
        for participant in self._app.participants.values():
            await self._open(participant)
        self.variables = contextvars.copy_context()

    async def close(self) -> None:
        await self._tasks.cancel()
        self._threads.shutdown(wait=False)
        await self._lifespans.aclose()

    async def _open(self, definition: Participant) -> None:
        resources = self._resources
        if resources.migrate:
            await set_up(definition, resources.database)
        if adapter := adapter_of(definition):
            self._lifespans.push_async_callback(adapter.close)
            await adapter.check(resources.database)
        state = await self._lifespans.enter_async_context(live(definition))
        participant = self.participants[definition.name] = RunningParticipant(
            definition,
            state,
            resources,
            self._records,
            self._publisher,
            self.choreographer,
            self._threads,
            self._app.middleware,
            self._app.event_names(),
            self._connections if definition.db else nullcontext(),
        )
        for step in definition.steps:
            for urgent in (False, True):
                handler = definition.handlers.get((step.contract, "compensation" if urgent else "action"))
                self.lanes[step.contract, urgent] = Lane(participant, handler, self._lane_size(handler))

    def _lane_size(self, handler: Handler | None) -> int:
        resources = self._resources
        if handler and handler.batch:
            return 2 * handler.batch  # The next batch gathers while one runs.
        if handler and handler.transactional:
            return min(resources.concurrency, max(1, resources.connections // 2))
        return resources.concurrency

    def _backlog(self) -> int:
        """How many quick commands are waiting for a slot."""
        return sum(lane.waiting for lane in self.lanes.values() if lane.waiting and lane.is_quick)

    def to_keep_alive(self) -> list[Execution]:
        """The executions that have a heartbeat to pass on or a lease to renew."""
        now = self._resources.clock()
        return [one for executions in self._executions.values() for one in executions if one.needs_keeping_alive(now)]

    def originals_of(self, command: Command) -> list[Execution]:
        """The executions in this process that will answer this command too."""
        executions = () if command.hold else self._executions.get(key_of(command), ())
        return [one for one in executions if not one.command.hold and not inbox.supersedes(command, one.command)]

    async def dispatch(self, command: Command, *, redelivered: bool = False, woken: bool = False) -> bool:
        """Return True once the delivery can be acked, or False if the command was not begun because of draining.

        `woken`: it is a parked command whose time has come, and so has no delivery.
        """
        lane = self.lanes[command.contract, is_urgent(command)]
        if woken and self.originals_of(command):
            return True
        self.register(execution := Execution(lane.participant, command, woken=woken))
        return await self.carry_out(execution, lane, redelivered=redelivered)

    def register(self, execution: Execution) -> None:
        self._executions.setdefault(execution.writer.key, []).append(execution)

    def unregister(self, execution: Execution) -> None:
        executions = self._executions[key := execution.writer.key]
        executions.remove(execution)
        if not executions:
            del self._executions[key]
        execution.writer.notify()

    async def carry_out(self, execution: Execution, lane: Lane, *, redelivered: bool = False) -> bool:
        """The rest of `dispatch`, for an execution that is registered."""
        command, local = execution.command, execution.local
        try:
            if local:
                decision = await self._execute_new(execution, lane, local.slot)
            else:
                decision = await self._execute(execution, lane, redelivered=redelivered)
            if decision and decision.reply and not (local and local.has_replied):
                await self._publish(execution, command, decision, decision.reply, lane)
            return decision is not None
        except Exception as error:
            self._log.exception("inbox record cannot be read or written", run_id=command.id, step=command.step)
            await self._dead_letter(command, f"its inbox record cannot be read or written: {describe(error)}")
            if execution.woken:
                await asyncio.sleep(leases.LEASE)  # It is still due, and must not be taken up again at once.
            return True
        finally:
            self.unregister(execution)

    async def _execute_new(self, execution: Execution, lane: Lane, slot: Slot) -> Decision | None:
        """A command that has only just been made has no record and no original."""
        async with slot:
            if self.draining and not execution.is_claimed:
                return None
            return await self._run_timed(execution, lane, redelivered=False)

    def _unstored_original(self, duplicate: Execution) -> Execution | None:
        """An earlier execution of the same command that the inbox does not know to be running.

        The duplicate waits for it, and then goes through the inbox like any command. If it went sooner, the handler
        would be called a second time. It cannot simply be acked, since it may be the broker's only copy.
        """
        executions = self._executions[duplicate.writer.key]
        if executions[0] is duplicate:
            return None
        earlier, originals = executions[: executions.index(duplicate)], self.originals_of(duplicate.command)
        return next((one for one in originals if one in earlier and not one.has_stored_lease), None)

    async def _execute(self, execution: Execution, lane: Lane, *, redelivered: bool) -> Decision | None:
        writer = execution.writer
        if execution.woken:
            await writer.read()
            if writer.record.answers(execution.command):  # It only has to be published again, which needs no slot.
                return await execution.run(self._transactions.run, redelivered=False)
        is_read = not redelivered and await self._read_ahead(execution, lane)
        while True:
            while original := self._unstored_original(execution):
                await original.writer.changed()
            try:
                async with lane.request():
                    if self.draining:
                        return None
                    if self._unstored_original(execution):  # It has given up its lease meanwhile.
                        continue
                    return await self._execute_in_slot(execution, lane, redelivered=redelivered, is_read=is_read)
            except snapshots.Busy:
                is_read = False
                await asyncio.sleep(snapshots.LOOK_EVERY)

    async def _execute_in_slot(self, execution: Execution, lane: Lane, *, redelivered: bool, is_read: bool) -> Decision:
        writer = execution.writer
        if not is_read:
            await snapshots.check_not_busy(lane.participant, execution.command)
            await writer.read()
        crashes = 0 if writer.record.outcome else writer.record.crashes_by(self._resources.clock())
        async with self._run_alone if crashes >= RUN_ALONE_AFTER else nullcontext():
            return await self._run_timed(execution, lane, redelivered=redelivered)

    async def _run_timed(self, execution: Execution, lane: Lane, *, redelivered: bool) -> Decision:
        decision = await execution.run(self._transactions.run, redelivered=redelivered)
        if execution.took is not None:
            lane.observe(execution.took)
        return decision

    async def _read_ahead(self, execution: Execution, lane: Lane) -> bool:
        """Spare a command that is probably new its own read of the inbox. Return whether that was possible."""
        command, handler = execution.command, lane.participant.handler(execution.command)
        if not handler or command.settle or execution.woken or len(self._executions[execution.writer.key]) > 1:
            return False
        if not handler.transactional:
            return True  # Its claim is a compare-and-set, so it can assume that there is no record.
        if is_quick := lane.is_quick:
            await execution.writer.read()  # This is ahead of the slot, so that the commands of a pack share one read.
        return is_quick

    async def _publish(
        self, execution: Execution, command: Command, decision: Decision, reply: Reply, lane: Lane
    ) -> None:
        """Publish what the decision owes. Then clear the record's timer, or set it if the broker did not confirm."""
        reply.quick, reply.sent_at = lane.is_quick, self._resources.clock()
        if reply.code == "deferred" and not reply.attempts:
            self._log.warning("command deferred", run_id=command.id, step=command.step, reason=reply.message)
        messages: list[Envelope] = [*decision.onward]
        is_taken = execution.local is not None and await execution.local.reply(reply)
        if not command.event and not is_taken:
            messages.insert(0, reply)
            if reply.hop or command.sender:
                messages = self.choreographer.complete(command, reply, messages)
        elif command.event and (reply.outcome in NOT_DONE or reply.outcome in IN_DOUBT):
            # No run is waiting for a subscriber's reply.
            why = f'"{command.contract}" gave up on it ({reply.outcome}): {reply.message or "no record"}'
            await self._dead_letter(command, why)
        if messages:
            await self._buffer.wait_for_flush()
        publications, writer, is_first = self._publisher.try_send(messages), execution.writer, not execution.woken
        if await all_confirmed(publications):
            if writer.record.wake_at is not None:
                await writer.apply(lambda record, now: inbox.clear_timer(record, reply))
        elif reply.outcome is Outcome.RETRYING:
            self._keep_sending(reply)
        else:
            await writer.apply(lambda record, now: inbox.publish_later(record, command, reply, now, is_first=is_first))
            self._tasks.spawn(self._clear_timer_if_confirmed_late(execution, reply, publications))

    async def _clear_timer_if_confirmed_late(
        self, execution: Execution, reply: Reply, publications: list[Publication]
    ) -> None:
        """Otherwise a broker that is always slow would be sent the same messages for ever."""
        if await all_confirmed_however_late(publications):
            await execution.writer.apply(lambda record, now: inbox.clear_timer(record, reply))

    def _keep_sending(self, notice: Reply) -> None:
        """This reply extends the run's deadline. The record's timer cannot repeat it: that is for the next attempt."""
        if len(self._notices) < MAX_UNCONFIRMED_NOTICES:
            for publication in self._publisher.send([notice]):
                self._notices.add(publication.confirmed)
                publication.confirmed.add_done_callback(self._notices.discard)

    async def _dead_letter(self, command: Command, reason: str) -> None:
        if (event := command.event) is None:
            return await self._publisher.dead_letter(command, reason)
        route = Topology(self._resources.namespace).subscription(command.contract.partition(".")[0], event.name)
        await self._publisher.dead_letter(replace(event, data=command.input, round=command.round + 1), reason, route)
