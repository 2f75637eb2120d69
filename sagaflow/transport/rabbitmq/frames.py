"""Surviving a message whose properties the AMQP library cannot decode.

The library would drop the whole connection, again after every reconnection, and each time every other message
that it held would come one delivery nearer to dead letters. So such properties are replaced as they are read.
"""

import asyncio
from typing import Any, cast

from aiormq import spec
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from pamqp import constants, frame
from pamqp.header import ContentHeader
from yarl import URL

UNREADABLE = "sagaflow-unreadable"
"""The only header of such a message. It says what was wrong."""


class TolerantTransport(TransportFactory):
    async def create(self, url: URL, **kwargs: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, writer = await factory.create(url, **kwargs)
        return cast(asyncio.StreamReader, _Reader(reader)), writer


class _Reader:
    """The part of a StreamReader that the library uses. It reads no further than the end of a frame."""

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
