"""Sending requests to orchestrators, and matching their answers to them."""

import asyncio
import itertools
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from sagaflow.core.protocol import errors, wire
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import plain_text
from sagaflow.core.protocol.messages import Action, Answer, Query, Request, Start
from sagaflow.core.protocol.report import Report

SEND_TIMEOUT = 10.0
RECEIPTS_KEPT = 1000

_REQUESTS: dict[str, type[Request]] = {"start": Start, "query": Query, "action": Action}
_USERS_TEXT = frozenset({"id", "by", "step", "labels", "context", "search"})
_ERRORS = {
    "conflict": errors.Conflict,
    "invalid": errors.InvalidInput,
    "not_found": errors.NotFound,
    "refused": errors.Refused,
    "behind": errors.Refused,
    "unavailable": errors.Unavailable,
}


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {plain_text(key): _plain(item) for key, item in value.items()}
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
        return self.answer is not None and (self.answer.run or self.answer.error or self.answer.runs) is not None

    def check(self) -> None:
        if self.answer and self.answer.error:
            raise _ERRORS[self.answer.error](self.answer.message)


class RpcClient(ABC):
    opens_itself = False
    """Whether to connect at the first call that needs the broker."""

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

    def patience(self, timeout: float | None, request: str) -> AbstractAsyncContextManager[object]:
        """The block raises `Unavailable` after that long, or soon if the broker is known to be down."""
        return nullcontext()

    async def pause(self, looks: int) -> None:
        """Wait before looking at a run again, when that many looks have shown no change."""
        await asyncio.sleep(min(0.05 * looks, 0.5))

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

    async def wait_for_record(self, start: PendingRequest, usual: float, most: float) -> None:
        """Wait for a start's first answer, unless its saga is silent. So an outage delays only one start."""
        saga_number = self._saga_numbers[start.message.saga]
        if saga_number in self._silent_sagas:
            return
        try:
            if not await self.wait(start, lambda: start.is_answered, min(usual, most)) and usual <= most:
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

    async def ask(self, pending: PendingRequest, timeout: float) -> Answer:
        """Send a request that an orchestrator answers at once."""
        message = pending.message
        message.awaited = isinstance(message, Action) or None
        what = "search" if isinstance(message, Query) and message.search else f'{message.type} of run "{message.id}"'
        async with self.patience(SEND_TIMEOUT, what):
            await self.send(pending)
        try:
            async with self.patience(None, what):
                if await self.wait(pending, lambda: pending.is_over, timeout) and pending.answer:
                    return pending.answer
        except errors.SagaflowError:
            await self._confirm_refusal(pending)
            raise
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
