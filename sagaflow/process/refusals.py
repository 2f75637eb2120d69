"""Refused requests whose callers are waiting. One becomes a dead letter only if its caller never gets the refusal.

Only the caller knows that, so it sends a receipt. The request is stored before it is answered, in an outbox row that
the receipt deletes. A row that is still there after `RECEIPT_TIMEOUT` is moved to dead letters, by any process.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.engine.rules import Refusal
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Answer, Request
from sagaflow.process.environment import Resources
from sagaflow.store.outbox import Held
from sagaflow.transport.publisher import Publisher

RECEIPT_TIMEOUT = 10.0
CATCH_UP = 2.0
"""A process that has just started moves nothing for this long, because receipts may be waiting in its queues."""
POLL = 1.0
BATCH = 256
BATCH_BYTES = 8 << 20


class Refusals:
    def __init__(self, resources: Resources, publisher: Publisher, sagas: Iterable[str]) -> None:
        self._store = resources.database.outbox(resources.namespace)
        self._clock = resources.clock
        self._publisher = publisher
        self._topics = list(map(_topic, sagas))
        self._not_before = self._clock() + CATCH_UP

    async def answer(self, refusals: Sequence[Refusal]) -> None:
        """When it returns, the requests can be acked."""
        rows = [
            Held(_topic(request.saga), _key(request), self._clock() + RECEIPT_TIMEOUT, _body(request, answer))
            for request, answer in refusals
        ]
        await retry_while_unavailable(partial(self._store.hold, rows))
        self._publisher.send(answer for _, answer in refusals)

    async def take_receipts(self, receipts: Sequence[Request]) -> None:
        """They are all for one saga."""
        await retry_while_unavailable(partial(self._store.withdraw, _topic(receipts[0].saga), [*map(_key, receipts)]))

    async def dead_letter_untold(self) -> bool:
        """Return True if there may be more."""
        if not self._topics or self._clock() < self._not_before:
            return False
        rows = await self._store.take(self._topics, self._clock(), BATCH, BATCH_BYTES)
        for id, body in rows:
            request, *rest = wire.decode(body.encode())
            reasons = [answer.message for answer in rest if isinstance(answer, Answer)]
            await self._publisher.dead_letter(request, next(filter(None, reasons), "it was refused"))
            await self._store.remove([id])
        return bool(rows)


def _topic(saga: str) -> str:
    """It stands in the place of the saga's name, so that no relay publishes the row."""
    return f"{saga}/refused"


def _key(request: Request) -> str:
    return f"{request.client}/{request.request}"


def _body(request: Request, answer: Answer) -> str:
    """Nobody awaits the dead letter, so a replay that is refused comes back at once."""
    return wire.join([wire.encode(replace(request, awaited=None)), wire.encode(answer)]).decode()
