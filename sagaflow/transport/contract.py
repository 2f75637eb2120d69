"""What the runtime needs of a transport."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sagaflow.transport.topology import Route


@dataclass
class Delivery:
    body: bytes
    exchange: str
    key: str
    redelivered: bool
    ack: Callable[[], Coroutine[Any, Any, None]]
    """Never raises. If the connection has gone, the message is delivered again."""


class Consumer(Protocol):
    async def cancel(self) -> None:
        """Take no more deliveries. Those already taken can still be acked until the transport closes."""


class Transport(Protocol):
    async def open(self) -> None:
        """Raises `Unavailable` if no broker answers. Once open, it reconnects by itself."""

    async def close(self) -> None:
        """Deliveries that were not acked go back to their queues."""

    async def consumers(self, route: Route) -> int | None:
        """How many the route's queue has, as far as is known. None if it has not been declared."""

    async def declare(self, route: Route) -> None:
        """Make the route ahead of its first use."""

    async def publish(self, route: Route, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Declare the route if need be, and return once its queue holds the message.

        Raises `Unavailable` if that is not certain. It may wait for as long as the broker refuses to read.
        """

    async def consume(
        self,
        routes: Sequence[Route],
        receive: Callable[[Delivery], None],
        *,
        prefetch: int,
        on_resume: Callable[[], None] | None = None,
    ) -> Consumer:
        """Declare routes that share one queue, and pass on its messages, at most `prefetch` of them unacked.

        `on_resume` is called whenever consuming has started again after a break.
        """
