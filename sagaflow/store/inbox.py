"""A participant's inbox records."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Command
from sagaflow.store.sql.statements import Session

_RECORD = TypeAdapter(Record)
_dump = _RECORD.serializer.to_json


class Write(NamedTuple):
    key: str
    contract: str
    record: Record
    sent_at: float = 0
    """Of the command. A first record is refused if this is before the pruning watermark."""


class InboxStore:
    """Give it a transaction as its session, and its writes are part of that transaction."""

    def __init__(self, session: Session, namespace: str) -> None:
        self._session = session
        self._namespace = namespace

    async def read(self, keys: Sequence[str]) -> list[tuple[Record, float]]:
        """Each key's record, blank where there is none, and the pruning watermark as of the same moment."""
        rows = await self._session.fetch("read_records", self._namespace, list(keys))
        found = {key: (_RECORD.validate_json(text) if text else Record(), mark or 0) for key, text, mark in rows}
        return [found[key] for key in keys]

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        """Store each record that is one revision ahead of its row, and say which were."""
        last = {write.key: write for write in writes}
        rows = [
            (key, contract, record.revision, record.wake_at, _dump(record, exclude_none=True).decode(), sent_at)
            for key, contract, record, sent_at in map(last.__getitem__, sorted(last))
        ]
        written = await self._session.write("write_records", self._namespace, rows)
        return [write.key in written and last[write.key] is write for write in writes]

    async def due(self, contracts: Sequence[str], now: float, limit: int) -> list[Command]:
        """Up to `limit` parked commands of each step whose time has come."""
        rows = await self._session.fetch("find_due_records", self._namespace, list(contracts), now, limit)
        return [command for (text,) in rows if (command := _RECORD.validate_json(text).parked)]
