"""A TCP proxy on loopback that can cut or freeze what passes through it."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url: str) -> None:
        self._target = urlsplit(url)
        self._writers: set[asyncio.StreamWriter] = set()
        self._silenced: set[asyncio.StreamWriter] = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._lookouts: dict[asyncio.Event, re.Pattern[bytes]] = {}
        self.lost = 0
        """How many bytes the silenced connections have lost."""
        self.refusing = False
        self.cut_after: bytes | None = None
        """Bytes from the client that make the proxy drop the server's answer, and the connection, once."""

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        login = self._target.netloc.rpartition("@")[0]
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target._replace(netloc=f"{login}@127.0.0.1:{port}").geturl()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.refusing = True
        self.cut()
        self.thaw()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    def silence(self) -> None:
        """Lose whatever is sent on the open connections, even their closing. New connections work."""
        self._silenced |= self._writers

    def lead_to(self, url: str) -> None:
        """Send new connections to another server."""
        self._target = urlsplit(url)

    def freeze(self) -> None:
        self._flowing.clear()

    def thaw(self) -> None:
        self._flowing.set()

    @contextmanager
    def looking_for(self, pattern: re.Pattern[bytes], seen: asyncio.Event) -> Iterator[None]:
        """Set `seen` when the server sends a client something that matches."""
        self._lookouts[seen] = pattern
        try:
            yield
        finally:
            del self._lookouts[seen]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            far_reader, far_writer = await asyncio.open_connection(self._target.hostname, self._target.port)
        except OSError:
            return writer.transport.abort()
        self._writers |= {writer, far_writer}
        doomed = False

        async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, upstream: bool) -> None:
            nonlocal doomed
            with suppress(OSError, RuntimeError):  # uvloop refuses to write to a closed socket with the latter.
                while data := await source.read(65536):
                    await self._flowing.wait()
                    if sink in self._silenced:
                        self.lost += len(data)
                        continue
                    if upstream and self.cut_after and self.cut_after in data:
                        doomed, self.cut_after = True, None
                    elif doomed and not upstream:
                        break
                    sink.write(data)
                    for seen, pattern in self._lookouts.items():
                        if not upstream and pattern.search(data):
                            seen.set()
                    await sink.drain()
            if sink not in self._silenced:
                writer.transport.abort()
                far_writer.transport.abort()

        if self.refusing:
            writer.transport.abort()
        await asyncio.gather(pump(reader, far_writer, True), pump(far_reader, writer, False))
        writer.transport.abort()
        far_writer.transport.abort()
        self._writers -= {writer, far_writer}
        self._silenced -= {writer, far_writer}
