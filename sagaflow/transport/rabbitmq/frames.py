"""Keeps the connection alive when a message has properties that the AMQP library cannot decode.

The library would close the whole connection, and do so again after every reconnection. Each time, every other
unacknowledged message would come one redelivery closer to being dead-lettered. To prevent that, this module
replaces undecodable properties before the library reads them.
"""

import asyncio
from typing import Any, cast

from aiormq import spec
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from pamqp import constants, frame
from pamqp.header import ContentHeader
from yarl import URL

UNREADABLE = "sagaflow-unreadable"
"""The header that replaces a message's undecodable properties. Its value describes the decoding error."""


class TolerantTransport(TransportFactory):
    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, writer = await factory.create(url, **kwargs)
        return cast(asyncio.StreamReader, _Reader(reader)), writer


class _Reader:
    """Implements the StreamReader methods that the library uses. A read never goes past the end of a frame."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._frame = b""

    def at_eof(self) -> bool:
        return not self._frame and self._reader.at_eof()

    async def readexactly(self, count: int) -> bytes:
        if not self._frame:
            self._frame = await self._next_frame()
        data, self._frame = self._frame[:count], self._frame[count:]
        return data

    async def _next_frame(self) -> bytes:
        head = await self._reader.readexactly(constants.FRAME_HEADER_SIZE)
        if head[0] > constants.FRAME_HEARTBEAT:
            raise ConnectionError("what answers there does not speak AMQP 0-9-1")
        data = head + await self._reader.readexactly(int.from_bytes(head[3:]) + 1)
        if head[0] == constants.FRAME_HEADER:
            try:
                frame.unmarshal(data)
            except Exception as error:
                properties = spec.Basic.Properties(headers={UNREADABLE: ascii(error)[:500]})
                header = ContentHeader(body_size=int.from_bytes(data[11:19]), properties=properties)
                return frame.marshal(header, int.from_bytes(head[1:3]))
        return data
