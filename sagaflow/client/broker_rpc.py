"""Carrying a client's requests and answers through the broker, and giving up when that is down."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from msgspec.structs import replace

from sagaflow.client.rpc import PendingRequest, RpcClient
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol import errors, wire
from sagaflow.core.protocol.errors import NotFound, Unavailable
from sagaflow.core.protocol.messages import Answer, Start
from sagaflow.transport.contract import Delivery, Transport
from sagaflow.transport.publisher import BrokerPublisher, all_confirmed
from sagaflow.transport.topology import Topology

DOWN_PATIENCE = 0.7
"""A call looks this often whether the broker is known to be down. A quick reconnection can still save it."""
FIRST_REMINDER = 5.0
LONGEST_REMINDER = 30.0


class BrokerRpcClient(RpcClient):
    def __init__(self, transport: Transport, namespace: str) -> None:
        super().__init__(namespace)
        self._transport = transport
        self._topology = Topology(namespace)
        self._tasks = Tasks()
        self._publisher = BrokerPublisher(transport, self._topology, self._tasks)
        self._known: dict[str, bool] = {}
        self._checking = asyncio.Lock()
        self._is_open = False
        self._opening: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await self._transport.open()
            route = self._topology.answers(self._id)
            await self._transport.consume([route], self._receive, prefetch=1000, on_resume=self._ask_all_again)
        except BaseException:
            await self._disconnect()
            raise
        self._is_open = True

    async def _open_if_due(self) -> None:
        """All calls share one try, which goes on if they give up."""
        if self.opens_itself and not self._is_open:
            if self._opening is None or self._opening.done():
                self._opening = asyncio.create_task(self.open())
                self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._opening)
        self._check_open()

    async def close(self) -> None:
        self.opens_itself = False
        if self._opening and self._opening.cancel():
            await asyncio.wait([self._opening])
        await self._disconnect()

    async def _disconnect(self) -> None:
        self._is_open = False
        self._ask_all_again()  # Wakes whoever is waiting, to be told that the client is closed.
        await self._tasks.cancel()
        await self._transport.close()

    async def check_saga(self, saga: str) -> bool:
        if saga not in self._known:
            await self._open_if_due()
            async with self._checking:  # A look-up takes two channels, so a burst of starts shares one.
                if saga not in self._known:
                    self._known[saga] = await self._look_for(saga)
        return self._known[saga]

    async def _look_for(self, saga: str) -> bool:
        starters = await self._transport.depth(self._topology.starts(saga).queue)
        orchestrators = await self._transport.depth(self._topology.requests(saga).queue)
        if starters is None and orchestrators is None:
            raise NotFound(
                f'The broker has no saga "{saga}" in namespace "{self.namespace}". '
                "Check the name, and that `sagaflow dev` or `sagaflow orchestrator` has been started with that saga."
            )
        # An orchestrator passes on a start that is not for it, and a queue may be left from an earlier mode.
        return starters is not None and (bool(starters.consumers) or orchestrators is None)

    async def send(self, pending: PendingRequest) -> None:
        await self._open_if_due()
        await self._publisher.send([pending.message])[0].confirmed

    @asynccontextmanager
    async def patience(self, timeout: float | None, request: str) -> AsyncIterator[None]:
        loop, problem = asyncio.get_running_loop(), None
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal problem, timer
            if not limit.expired() and (problem := self._transport.why_down):
                limit.reschedule(0)
            else:
                timer = loop.call_later(DOWN_PATIENCE, look)

        timer = loop.call_later(DOWN_PATIENCE, look)
        try:
            async with asyncio.timeout(timeout) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            problem = problem or (
                f"The broker did not confirm it within {timeout:g} s. It is down, or short of memory or disk."
            )
            raise Unavailable(
                f"Gave up on the {request}. {problem} The message may still arrive, and sending it again with the same "
                "run id is safe."
            ) from None
        finally:
            timer.cancel()

    async def wait(self, pending: PendingRequest, until: Callable[[], bool], timeout: float | None) -> bool:
        """Ask again now and then, since answers are not stored."""
        if not until():
            await self._open_if_due()
        loop = asyncio.get_running_loop()
        give_up = loop.time() + (float("inf") if timeout is None else timeout)
        pause, remind, reminder = FIRST_REMINDER, loop.time() + FIRST_REMINDER, None
        try:
            while not until():
                self._check_open()
                if (now := loop.time()) >= give_up:
                    return False
                if pending.ask_again or now >= remind:
                    if reminder is None or reminder.done():
                        reminder = self._publisher.send([pending.message])[0].confirmed
                    # Just after a reconnection, a cluster is most apt to lose the answer again.
                    pause = FIRST_REMINDER if pending.ask_again else min(2 * pause, LONGEST_REMINDER)
                    pending.ask_again, remind = False, now + pause
                pending.changed.clear()
                timer = loop.call_at(min(give_up, remind) + 0.001, pending.changed.set)
                try:
                    await pending.changed.wait()
                finally:
                    timer.cancel()
        finally:
            if reminder:
                reminder.cancel()
        pending.check()
        return True

    async def send_receipt(self, receipt: Start) -> None:
        await all_confirmed(self._publisher.try_send([receipt]))

    def probe(self, start: PendingRequest) -> None:
        assert isinstance(start.message, Start)
        self._publisher.try_send([replace(start.message, probe=True)])

    def _check_open(self) -> None:
        if not self._is_open:
            raise errors.SagaflowError("The client is not open. Use it inside `async with Client() as client:`.")

    def _receive(self, delivery: Delivery) -> None:
        for answer in wire.decode(delivery.body):
            if isinstance(answer, Answer):
                self.on_answer(answer)
                if answer.receipt and (receipt := self._receipts.get(answer.request)):
                    self._publisher.try_send([receipt])
        self._tasks.spawn(delivery.ack())

    def _ask_all_again(self) -> None:
        self._silent_sagas.clear()
        for pending in list(self._pending.values()):
            pending.ask_again = True
            pending.changed.set()
