"""The operations on a participant's inbox records."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Command


class Write(NamedTuple):
    key: str
    contract: str
    record: Record
    sent_at: float = 0
    """When the command was sent. A first record is refused if this is before the pruning watermark."""
    follows: float | None = None
    """The `written_at` of the copy that the record was made from. If it is given, the row must still have it."""
    era: float | None = None
    """That of the command, if this write takes it on. It is refused if the record's saga is fenced from that era."""


class Page(NamedTuple):
    records: dict[str, Record]
    """By key."""
    next: str | None


class Parked(NamedTuple):
    command: Command
    size: int
    """The length of its record."""


class Records(Protocol):
    """The part of the inbox that one command needs."""

    async def read(self, keys: Sequence[str]) -> list[tuple[Record, float]]:
        """Each key's record, which is blank if there is none, and the pruning watermark as of the same moment."""

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        """Store each record that is one revision ahead of its row, and say which were stored."""

    async def is_fenced(self, saga: str, era: float) -> bool:
        """Whether a write with that era is refused. Only for a database that has eras."""


class InboxStore(Records, Protocol):
    async def due(self, contracts: Sequence[str], now: float, limit: int, max_bytes: int) -> list[Parked]:
        """The parked commands whose time has come. For each step, they end at `limit` or just past `max_bytes`."""

    async def is_busy(self, number: int) -> bool:
        """Whether a transaction that was given this `busy` number is open. Only for a database with snapshots."""

    async def fence(self, saga: str, era: float) -> None:
        """Refuse the saga's commands of earlier eras. It returns once no write that takes one on is in progress.

        This and `recent` are only for a database that has eras.
        """

    async def recent(
        self, contract: str, sent_since: float, written_since: float, after: str | None, limit: int, max_bytes: int
    ) -> Page:
        """The step's records that are as new as both times. `after` is the `next` of the page before."""
