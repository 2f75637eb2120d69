"""Sending requests to orchestrators through the broker, and matching their answers to them."""

import asyncio
import itertools
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol import errors, wire
from sagaflow.core.protocol.errors import InvalidInput, NotFound, Unavailable
from sagaflow.core.protocol.limits import plain_text
from sagaflow.core.protocol.messages import Action, Answer, Query, Request, Start
from sagaflow.core.protocol.report import Report
from sagaflow.transport.contract import Delivery, Transport
from sagaflow.transport.publisher import BrokerPublisher, all_confirmed
from sagaflow.transport.topology import Topology

SEND_TIMEOUT = 10.0
FIRST_REMINDER = 5.0
LONGEST_REMINDER = 30.0
RECEIPTS_KEPT = 1000

_REQUESTS: dict[str, type[Request]] = {"start": Start, "query": Query, "action": Action}
_USERS_TEXT = frozenset({"id", "by", "step", "labels", "context"})
_ERRORS = {
    "conflict": errors.Conflict,
    "invalid": errors.InvalidInput,
    "not_found": errors.NotFound,
    "refused": errors.Refused,
    "behind": errors.Refused,
}


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {plain_text(key): plain_text(item) for key, item in value.items()}
    return plain_text(value)


class PendingRequest:
    """One request and its latest answer. Answers reach it for as long as something refers to it."""

    def __init__(self, message: Request) -> None:
        self.message = message
        self.answer: Answer | None = None
        self.ask_again = self.existed = False
        self.changed = asyncio.Event()

    @property
    def is_answered(self) -> bool:
        return self.answer is not None

    @property
    def is_over(self) -> bool:
        return self.answer is not None and (self.answer.run or self.answer.error) is not None

    def check(self) -> None:
        if self.answer and self.answer.error:
            raise _ERRORS[self.answer.error](self.answer.message)


class RpcClient(ABC):
    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self._id = secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._pending: WeakValueDictionary[str, PendingRequest] = WeakValueDictionary()
        self._saga_numbers: dict[str, str] = {}
        """A request's name includes its saga's number, so an answer tells its saga even if nobody is waiting for it."""
        self._silent_sagas: set[str] = set()
        """The numbers of the sagas for which a start has timed out and no answer has come since."""
        self._receipts: dict[str, Start] = {}
        """The latest, by request. A copy of a request is refused again, and needs its receipt again."""

    async def open(self) -> None:  # noqa: B027
        pass

    async def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    async def check_saga(self, saga: str) -> bool:
        """Raise `NotFound` for a name that the broker does not know, since publishing would make a queue for it.

        Return whether the saga's starts go to a first participant.
        """

    @abstractmethod
    async def send(self, pending: PendingRequest) -> None:
        """Return once the broker has confirmed the request."""

    @abstractmethod
    async def wait(self, pending: PendingRequest, until: Callable[[], bool], timeout: float | None) -> bool:
        """Return False if time runs out first. Raise the answer's error, if it has one."""

    @abstractmethod
    async def send_receipt(self, receipt: Start) -> None:
        """Try once. If it is lost, the refused request becomes a dead letter."""

    async def _confirm_refusal(self, pending: PendingRequest) -> None:
        """The call that sent the request is about to raise its refusal, so the request needs no dead letter."""
        if pending.answer and pending.answer.receipt:
            about = {name: getattr(pending.message, name) for name in ("saga", "id", "client", "request")}
            to_starts = pending.answer.receipt == "starts"
            receipt = Start(**about, choreographed=to_starts, probe=True, told=True)
            self._receipts[receipt.request] = receipt
            if len(self._receipts) > RECEIPTS_KEPT:
                del self._receipts[next(iter(self._receipts))]
            await self.send_receipt(receipt)

    def prepare(self, kind: str, **fields: Any) -> PendingRequest:
        saga_number = self._saga_numbers.setdefault(fields["saga"], str(len(self._saga_numbers)))
        request = f"{self._id}-{saga_number}-{next(self._numbers)}"
        try:
            given = {"client": self._id, "request": request, **fields}
            given |= {name: _plain(fields[name]) for name in _USERS_TEXT.intersection(fields)}
            message: Request = msgspec.convert(given, _REQUESTS[kind], strict=False)
            wire.encode(message)  # Half of a surrogate pair is a valid `str`, but cannot be sent.
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InvalidInput(
                f"Cannot send this {kind}: {error!s:.300}. Ids, labels and names are text of up to 200 "
                "characters with no control characters, and a run has at most 32 labels."
            ) from None
        pending = self._pending[request] = PendingRequest(message)
        return pending

    async def start(self, start: PendingRequest, timeout: float) -> None:
        """Send it and wait for its first answer, unless its saga is silent. So an outage delays only one start."""
        saga_number = self._saga_numbers[start.message.saga]
        start.message.awaited = True
        await self.send(start)
        if saga_number in self._silent_sagas:
            return
        try:
            if not await self.wait(start, lambda: start.is_answered, timeout):
                self._silent_sagas.add(saga_number)
                self.probe(start)
        except errors.SagaflowError:
            await self._confirm_refusal(start)
            raise

    def probe(self, start: PendingRequest) -> None:  # noqa: B027
        """Ask once more whether the start is recorded, in case it was only the answer that was lost."""

    async def report(self, pending: PendingRequest, timeout: float | None) -> Report | None:
        await self.wait(pending, lambda: pending.is_over, timeout)
        return pending.answer.run if pending.answer else None

    async def ask(self, pending: PendingRequest, timeout: float) -> Report:
        """Send a request that an orchestrator answers at once."""
        pending.message.awaited = isinstance(pending.message, Action) or None
        await self.send(pending)
        try:
            if report := await self.report(pending, timeout):
                return report
        except errors.SagaflowError:
            await self._confirm_refusal(pending)
            raise
        message = pending.message
        queued = "" if message.type == "query" else " The request is queued, and applies when one reads it."
        raise errors.WaitTimeout(
            f'No orchestrator answered for saga "{message.saga}" within {timeout:g} s.{queued} '
            f'Check that one is running in namespace "{self.namespace}".'
        )

    def on_answer(self, answer: Answer) -> None:
        if self._silent_sagas:
            self._silent_sagas.discard(answer.request.partition("-")[2].partition("-")[0])
        if (pending := self._pending.get(answer.request)) and not pending.is_over:
            pending.existed |= pending.answer is None and bool(answer.existed)
            pending.answer = answer
            pending.changed.set()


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

    async def open(self) -> None:
        try:
            await self._transport.open()
            route = self._topology.answers(self._id)
            await self._transport.consume([route], self._receive, prefetch=1000, on_resume=self._ask_all_again)
        except BaseException:
            await self.close()
            raise
        self._is_open = True

    async def close(self) -> None:
        self._is_open = False
        self._ask_all_again()  # Wakes whoever is waiting, to be told that the client is closed.
        await self._tasks.cancel()
        await self._transport.close()

    async def check_saga(self, saga: str) -> bool:
        if saga not in self._known:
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
        self._check_open()
        message = pending.message
        try:
            async with asyncio.timeout(SEND_TIMEOUT):
                await self._publisher.send([message])[0].confirmed
        except TimeoutError:
            raise Unavailable(
                f'The broker did not confirm the {message.type} of run "{message.id}" within {SEND_TIMEOUT:g} s. '
                "It is down, or short of memory or disk. The message may still arrive, and sending it again with "
                "the same run id is safe."
            ) from None

    async def wait(self, pending: PendingRequest, until: Callable[[], bool], timeout: float | None) -> bool:
        """Ask again now and then, since answers are not stored."""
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
