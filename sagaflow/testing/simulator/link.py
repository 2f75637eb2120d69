"""One process's connection to the simulated broker. It is the `Publisher` that the runtime is given."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, Protocol

from sagaflow.core.protocol.messages import Envelope, Pace, Reply
from sagaflow.transport.publisher import Publication


class Trouble(Enum):
    """What can become of a publish, other than a confirm."""

    REFUSED = auto()
    """The broker says at once that it has not taken the message."""
    SWALLOWED = auto()
    """The message never arrives, and the broker says nothing."""
    UNCONFIRMED = auto()
    """The message is queued, but its confirm never comes."""


class _Receiver(Protocol):
    dead_letters: list[tuple[Envelope, str]]

    def accept(self, sent: Envelope) -> None: ...


class _Waiting(NamedTuple):
    publish: Callable[[], None]
    confirmed: asyncio.Future[Any]
    keeps_trying: bool


class Link:
    def __init__(self, broker: _Receiver, before_publish: Callable[[], None] = lambda: None) -> None:
        self.trouble: Trouble | None = None
        """What happens to every publish from now until `recover`."""
        self._broker = broker
        self._before_publish = before_publish
        self._waiting: list[_Waiting] = []

    def learn_pace(self, message: Reply | Pace) -> None:
        """The simulated broker has no packs."""

    def send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        return self._send(envelopes, keeps_trying=True)

    def try_send(self, envelopes: Iterable[Envelope]) -> list[Publication]:
        return self._send(envelopes, keeps_trying=False)

    def dead_letter(self, envelope: Any, reason: str, route: object = None) -> Awaitable[None]:
        self._before_publish()
        return self._publish(partial(self._broker.dead_letters.append, (envelope, reason)), keeps_trying=True)

    def time_out(self) -> None:
        """End the wait of each `try_send` that has had no confirm, as the real publisher does after a few seconds."""
        for one in self._waiting:
            if not one.keeps_trying and not one.confirmed.done():
                one.confirmed.set_result(False)
        self._waiting = [one for one in self._waiting if not one.confirmed.done()]

    def recover(self) -> None:
        """End the trouble. Each `send` that has had no confirm is published again, and confirmed."""
        self.time_out()
        waiting, self._waiting, self.trouble = self._waiting, [], None
        for one in waiting:
            one.publish()
            one.confirmed.set_result(True)

    def _send(self, envelopes: Iterable[Envelope], *, keeps_trying: bool) -> list[Publication]:
        self._before_publish()
        return [
            Publication(self._publish(partial(self._broker.accept, envelope), keeps_trying=keeps_trying), [position], 0)
            for position, envelope in enumerate(envelopes)
        ]

    def _publish(self, publish: Callable[[], None], *, keeps_trying: bool) -> asyncio.Future[Any]:
        confirmed = asyncio.get_running_loop().create_future()
        if self.trouble in (None, Trouble.UNCONFIRMED):
            publish()
        if self.trouble is None or (self.trouble is Trouble.REFUSED and not keeps_trying):
            confirmed.set_result(self.trouble is None)
        else:
            self._waiting.append(_Waiting(publish, confirmed, keeps_trying))
        return confirmed
