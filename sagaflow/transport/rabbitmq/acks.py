"""Acks, gathered for a moment. Each costs a quorum queue a write to disk, which the next message would wait behind."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from aiormq import Channel

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.transport.rabbitmq.link import Link

GATHER_FOR = 0.1


class Acks:
    def __init__(self, link: Link, channel: Channel, prefetch: int) -> None:
        self._ack = partial(ack, link, channel)
        self._room = prefetch // 2
        self._open: set[int] = set()
        self._done: list[int] = []
        self._timer: asyncio.Task[None] | None = None
        self._sending = asyncio.Lock()

    def expect(self, tag: int) -> Callable[[], Coroutine[Any, Any, None]]:
        self._open.add(tag)
        return partial(self._finish, tag)

    async def _finish(self, tag: int) -> None:
        self._open.remove(tag)
        self._done.append(tag)
        if len(self._open) + len(self._done) > self._room:  # The broker may be holding messages back.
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
