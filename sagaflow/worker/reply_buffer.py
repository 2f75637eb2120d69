"""Filling a worker's packs.

A message costs the broker and its receiver much the same whatever its size, and handlers end one by one. So while
commands are waiting their turn anyway, replies wait for each other. A worker with no backlog never waits.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.protocol.messages import Envelope
from sagaflow.core.protocol.wire import PACK_SIZE
from sagaflow.transport.publisher import BrokerPublisher

LINGER = 0.1
LOOK_EVERY = 0.004


class ReplyBuffer:
    def __init__(self, publisher: BrokerPublisher, tasks: Tasks, backlog: Callable[[], int]) -> None:
        self.dead_letter = publisher.dead_letter
        self._publisher = publisher
        self._tasks = tasks
        self._backlog = backlog
        self._envelopes: list[Envelope] = []
        self._sending: list[asyncio.Task[None]] = []

    def send(self, envelopes: Iterable[Envelope]) -> Sequence[Awaitable[None]]:
        self._envelopes += envelopes
        self._sending = self._sending or [self._tasks.spawn(self._send())]
        return self._sending

    async def _send(self) -> None:
        for _ in range(round(LINGER / LOOK_EVERY)):
            # What is left must keep the worker busy until these replies have brought it more.
            if not (backlog := self._backlog()) or len(self._envelopes) >= max(PACK_SIZE, backlog):
                break
            await asyncio.sleep(LOOK_EVERY)
        envelopes, self._envelopes, self._sending = self._envelopes, [], []
        for publish in self._publisher.send(envelopes):
            await publish
