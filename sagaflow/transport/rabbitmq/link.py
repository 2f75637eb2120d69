"""One AMQP connection that reconnects when it breaks, trying each of several URLs.

aio-pika's robust connection supports only one host, waits a fixed five seconds, and can silently stop restoring a
channel. This module therefore uses plain connections, and each user of a link restores its own channel.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import Any, TypeVar, cast

import aio_pika
from aio_pika.abc import AbstractConnection
from aiormq import Channel, exceptions
from yarl import URL

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.settings import address
from sagaflow.transport.rabbitmq.frames import TolerantTransport

T = TypeVar("T")

ANY_CHANNELS = 65535
CONNECT_TIMEOUT = 5
REQUEST_TIMEOUTS = (2, 4, 8, 16, 32)
HEARTBEAT = 7
"""The heartbeat interval in seconds.

The library closes the connection after 3 x (7 + 1) s without data from the broker, and checks for that every 3 s.
"""


class Link:
    def __init__(self, urls: Sequence[str], name: str) -> None:
        self._urls = list(urls)
        self._name = name
        self._connection: AbstractConnection | None = None
        self._lock = asyncio.Lock()
        self._channel_counter = count()
        self.problem: str | None = None
        """Why the last try to connect failed, if it did."""
        self.tried_at = 0.0

    def sibling(self) -> "Link":
        """Another connection to the same broker."""
        return Link(self._urls, self._name)

    async def channel_limit(self) -> int:
        connection = await self.connect()
        assert connection.transport
        return connection.transport.connection.connection_tune.channel_max or ANY_CHANNELS

    async def channel(self, *, confirms: bool = False) -> Channel:
        connection = await self.connect()
        assert connection.transport
        raw = connection.transport.connection
        # Choose the channel number here. The library could reuse a number before the broker has released it, or
        # exceed the broker's limit, and either mistake makes the broker close the whole connection.
        most = raw.connection_tune.channel_max or ANY_CHANNELS
        numbers = (1 + index % most for index in islice(self._channel_counter, most))
        with self.faults():
            if (number := next((number for number in numbers if number not in raw.channels), None)) is None:
                raise ValueError(f"all {most} channels of the connection are in use")
            return cast(Channel, await raw.channel(number, publisher_confirms=confirms))

    async def connect(self) -> AbstractConnection:
        async with self._lock:
            old = self._connection
            if old and old.transport and old.transport.connection.is_opened:
                return old
            await self.close()
            problems = []
            for _ in self._urls:
                try:
                    self._connection = await self._dial(self._urls[0])
                except Exception as error:
                    problems.append(f"{address(self._urls[0])} ({_describe_error(error)})")
                    self._urls.append(self._urls.pop(0))
                else:
                    self.problem, self.tried_at = None, time.monotonic()
                    return self._connection
            self.tried_at = time.monotonic()
            self.problem = (
                f"Cannot connect to the broker at {' or '.join(problems)}. "
                "Check that it is running and that the URL is right."
            )
            raise Unavailable(self.problem)

    async def insist(self, request: Callable[[], Awaitable[T]]) -> T:
        """Send the request, and repeat it with a longer timeout each time that it times out.

        While a queue elects a new leader, a single request can hang for a minute.
        """
        for timeout in REQUEST_TIMEOUTS:
            await self.connect()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    return await request()
        raise Unavailable(
            f"The broker at {address(self._urls[0])} has not answered for {sum(REQUEST_TIMEOUTS)} s. "
            "Check it for alarms, and that most of its nodes are up."
        )

    async def _dial(self, text: str) -> AbstractConnection:
        url = URL(text)
        with self.faults():
            async with asyncio.timeout(CONNECT_TIMEOUT):
                connection = aio_pika.Connection(
                    url.with_query({"heartbeat": HEARTBEAT, "name": self._name, **url.query})
                )
                connection.kwargs["transport_factory"] = TolerantTransport()
                try:
                    await connection.connect()
                except BaseException:
                    # Close the connection now, or its finaliser would try to close it later from an arbitrary
                    # thread.
                    await connection.close()
                    raise
                return connection

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await quietly(connection.close())

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Convert the AMQP library's errors to `Unavailable`.

        The library reports a lost connection in many ways, including by raising CancelledError in its caller.
        """
        try:
            yield
        except (exceptions.AMQPError, OSError, EOFError, RuntimeError, ValueError, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            raise Unavailable(f"The broker at {address(self._urls[0])} failed: {_describe_error(error)}.") from error


async def quietly(closing: Awaitable[object], timeout: float = 2) -> None:
    """Await a close operation briefly and ignore its errors, because a frozen or blocked connection never answers."""
    task = asyncio.ensure_future(closing)
    task.add_done_callback(observe)
    await asyncio.wait([task], timeout=timeout)
    task.cancel()


def observe(future: asyncio.Future[Any]) -> None:
    """Keep asyncio from logging an error that needs no handling."""
    if not future.cancelled():
        future.exception()


def _describe_error(error: BaseException) -> str:
    if isinstance(error, Unavailable) and error.__cause__:
        error = error.__cause__
    if isinstance(error, exceptions.ProbableAuthenticationError):
        return "it refused the user name or password; special characters in them must be percent-encoded"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, asyncio.CancelledError):
        return "the connection was lost"
    if type(error) is exceptions.DeliveryError:
        return "it refused a message, since a queue is full or has no leader"
    if isinstance(error, exceptions.InvalidFrameError) and "OpenOk" in str(error):
        return "the virtual host does not exist, or this user may not use it"
    return describe(error)
