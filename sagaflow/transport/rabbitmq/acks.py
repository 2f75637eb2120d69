"""Sending acks in batches. Each ack costs a quorum queue a write to disk, which the next message waits behind."""

import asyncio
from contextlib import suppress
from functools import partial

from aiormq import Channel

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.transport.rabbitmq.link import Link
from sagaflow.transport.rabbitmq.prefetch import Prefetch

GATHER_FOR = 0.1


class Acks:
    def __init__(self, link: Link, channel: Channel, prefetch: Prefetch) -> None:
        self._ack = partial(ack, link, channel)
        self._prefetch = prefetch
        self._open: set[int] = set()
        self._done: list[int] = []
        self._timer: asyncio.Task[None] | None = None
        self._sending = asyncio.Lock()

    @property
    def unfinished(self) -> int:
        """How many deliveries are still being handled."""
        return len(self._open)

    def expect(self, tag: int) -> None:
        self._open.add(tag)

    async def finish(self, tag: int) -> None:
        self._open.remove(tag)
        self._done.append(tag)
        if len(self._open) + len(self._done) > self._prefetch.count // 2:  # The broker may be holding messages back.
            await self.flush()
        elif self._timer is None:
            self._timer = asyncio.create_task(self._flush_later())

    async def _flush_later(self) -> None:
        await asyncio.sleep(GATHER_FOR)
        self._timer = None
        await self.flush()

    async def close(self) -> None:
        await self.flush()
        if self._timer:
            self._timer.cancel()

    async def flush(self) -> None:
        async with self._sending:  # An ack that another has already covered would close the channel.
            done, self._done, oldest = self._done, [], min(self._open, default=float("inf"))
            if before := [tag for tag in done if tag < oldest]:
                await self._ack(max(before), multiple=True)
            for tag in done:
                if tag > oldest:
                    await self._ack(tag)


async def ack(link: Link, channel: Channel, tag: int, *, multiple: bool = False) -> None:
    """If the connection has gone, the message is delivered again."""
    with suppress(Unavailable), link.faults():
        await channel.basic_ack(tag, multiple=multiple, wait=False)
