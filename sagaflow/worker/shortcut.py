"""The worker's end of the shortcut: it takes new commands from the orchestrator in its own process."""

from collections.abc import Coroutine
from typing import Any

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol.messages import Command, Reply
from sagaflow.core.protocol.structs import to_json
from sagaflow.process.shortcut import LocalOrchestrator, PendingOutcome
from sagaflow.store.inbox import Write
from sagaflow.transport.publisher import Publisher
from sagaflow.transport.topology import is_urgent
from sagaflow.worker.dispatcher import Dispatcher
from sagaflow.worker.execution import Execution
from sagaflow.worker.lane import Lane

MAX_WAITING = 1024
SMALL_RUN = 32 << 10
"""Only so many commands wait for a step's slots, and only those of a quick step and of a run this small.

The others go to the broker, where any worker can take them.
"""


class Shortcut:
    def __init__(
        self, dispatcher: Dispatcher, orchestrator: LocalOrchestrator, publisher: Publisher, tasks: Tasks
    ) -> None:
        self.dispatcher = dispatcher
        self.orchestrator = orchestrator
        self.publisher = publisher
        self._tasks = tasks

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """The caller's context variables may have been set by another run's builder, so the task does not get them."""
        self.dispatcher.variables.run(self._tasks.spawn, work)

    def reserve(self, command: Command) -> "LocalCall | None":
        lane = self._lane_for(command)
        if lane is None or not lane.has_room or lane.is_transactional:
            return None
        call = LocalCall(self, lane, command)
        call.claim = call.execution.propose_claim()
        return call

    def accept(self, command: Command, size: int) -> bool:
        lane = self._lane_for(command)
        if lane is None or not (lane.has_room or (lane.is_quick and size <= SMALL_RUN and lane.waiting < MAX_WAITING)):
            return False
        LocalCall(self, lane, command).start()
        return True

    def _lane_for(self, command: Command) -> Lane | None:
        lane = self.dispatcher.lanes.get((command.contract, is_urgent(command)))
        return lane if lane and lane.handler and not self.dispatcher.draining else None


class LocalCall:
    """A command that has a slot or is in line for one. It is also its `Reservation` and its `LocalRoute`."""

    claim: Write

    def __init__(self, shortcut: Shortcut, lane: Lane, command: Command) -> None:
        self._shortcut = shortcut
        self._lane = lane
        self.slot = lane.request()
        self.has_replied = False
        self.execution = Execution(lane.participant, command, woken=False, local=self)
        shortcut.dispatcher.register(self.execution)

    def start(self) -> None:
        self._shortcut.spawn(self._run())

    def cancel(self) -> None:
        self.slot.release()
        self._shortcut.dispatcher.unregister(self.execution)

    def start_if_committed(self) -> None:
        self._shortcut.spawn(self._run_if_committed())

    async def _run_if_committed(self) -> None:
        is_ours = False
        try:
            ((record, _),) = await self._lane.participant.records.read([self.claim.key])
            is_ours = record.claim == self.claim.record.claim and not record.outcome
        finally:
            if not is_ours:
                self.cancel()
        if is_ours:
            await self._run()

    async def _run(self) -> None:
        execution = self.execution
        del self.execution  # The two would refer to each other, and so wait for the garbage collector.
        if not await self._shortcut.dispatcher.carry_out(execution, self._lane):
            self._shortcut.publisher.send([execution.command])  # The process began to drain while it waited.

    async def commit_with_run(self, record: Write, reply: Reply) -> bool:
        self.slot.release()  # The same commit may claim the slot for another command.
        await self.reply(reply, pending := PendingOutcome(reply, record))
        self.has_replied = pending.is_committed
        return pending.is_committed

    async def reply(self, reply: Reply, pending: PendingOutcome | None = None) -> bool:
        if reply.hop or len(to_json(reply.result)) > SMALL_RUN:
            return False  # The broker's prefetch bounds the bytes of a batch.
        reply.quick = self._lane.is_quick
        await self._shortcut.orchestrator.take_reply(reply, pending)
        return True
