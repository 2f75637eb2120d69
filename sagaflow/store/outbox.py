"""The operations on the outbox: messages that are committed, and stay until the broker has confirmed them.

Rows are added by `RunStore.save`, with the change that owes them, and by `caller_outbox`, with a caller's own work.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

RESERVED_FOR = 5.0
"""How long a row is left to the process that added it or last took it. After that, any relay publishes it again."""


class Held(NamedTuple):
    """A row that is not due until later, and can be withdrawn before then. `topic` is what `take` calls its saga."""

    topic: str
    key: str
    until: float
    body: str


class OutboxStore(Protocol):
    async def take(self, sagas: Sequence[str] | None, now: float, limit: int, max_bytes: int) -> list[tuple[int, str]]:
        """Reserve rows that nobody else has reserved, and return the id and body of each.

        They end at `limit` or just past `max_bytes`. With no sagas named, they are callers' rows for any saga.
        """

    async def about(self, ids: Sequence[str], limit: int, max_bytes: int) -> dict[str, list[tuple[int, str]]]:
        """The rows that callers have written about these runs, reserved or not, by run and in order.

        They end as those of `take` do, so some runs may be left out, and the last may lack some rows.
        """

    async def unrecorded(self, ids: Sequence[str]) -> dict[str, bool]:
        """For each of these ids that has no run, whether a caller's row about it is waiting."""

    async def hold(self, rows: Sequence[Held]) -> None: ...

    async def withdraw(self, topic: str, keys: Sequence[str]) -> None: ...

    async def remove(self, ids: Sequence[int]) -> None: ...
