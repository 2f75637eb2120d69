"""The contract of a transport."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from sagaflow.transport.topology import Route


@dataclass
class Delivery:
    body: bytes
    exchange: str
    key: str
    redelivered: bool
    ack: Callable[[], Coroutine[Any, Any, None]]
    """Never raises. If the connection has gone, the message is delivered again."""
    headers: Mapping[str, Any]
    problem: str | None = None
    """Why it cannot be used, whatever its body."""


class Depth(NamedTuple):
    """None where this user may not look."""

    ready: int | None
    consumers: int | None


class Consumer(Protocol):
    async def cancel(self) -> None:
        """Take no more deliveries. Those already taken can still be acked until the transport closes."""


class Transport(Protocol):
    async def open(self) -> None:
        """Raises `Unavailable` if no broker answers. Once open, it reconnects by itself."""

    async def close(self) -> None:
        """Deliveries that were not acked go back to their queues."""

    @property
    def is_consuming(self) -> bool:
        """Whether every consumer is receiving."""

    @property
    def why_down(self) -> str | None:
        """Why the last try to connect failed, if it did."""

    async def depth(self, queue: str) -> Depth | None:
        """None if the queue has not been declared."""

    def browse(self, queue: str, limit: int | None) -> AsyncGenerator[Delivery, None]:
        """The first dead letters, or all that are there now. Any not acked before the next is asked for stay."""

    async def declare(self, route: Route) -> None:
        """Make the route ahead of its first use."""

    def keep_subscriptions(self, database: object, on_record: Callable[[], Awaitable[list[Route]]]) -> None:
        """Declare the routes that this database has on record after each connection, as the broker may be empty.

        An event is published only once those for its key have been declared.
        """

    async def delete(self, queue: str) -> None:
        """Delete the queue, if it exists, with its bindings and messages."""

    async def publish(
        self, route: Route, body: bytes, headers: Mapping[str, str] | None = None, *, declare: bool = True
    ) -> None:
        """Declare the route if need be, and return once its queue holds the message.

        Raises `Unavailable` if that is not certain. That can take minutes if the broker refuses to read.
        """

    async def consume(
        self,
        routes: Sequence[Route],
        receive: Callable[[Delivery], None],
        *,
        prefetch: int,
        prefetch_bytes: int | None = None,
        on_resume: Callable[[], None] | None = None,
    ) -> Consumer:
        """Declare routes that share one queue, and pass on its messages, at most `prefetch` of them unacked.

        With `prefetch_bytes`, fewer are passed on while they are large, so that about that many bytes are unacked.
        `on_resume` is called whenever consuming has started again after a break.
        """
