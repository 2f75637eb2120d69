"""The operations of `InboxStore` as SQL statements."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.json import Decoder
from msgspec.structs import replace

from sagaflow.core.inbox import Record
from sagaflow.core.protocol.structs import to_json
from sagaflow.store.inbox import Page, Parked, Write
from sagaflow.store.sql.statements import Row, Statements

STATEMENT_BYTES = 4 << 20
"""About how much is written at once. A statement is copied several times on its way to the server."""

_RECORD = Decoder(Record)
decode_place = Decoder(tuple[float, str]).decode
"""A place in the list of recent records."""


class SqlInboxStore:
    def __init__(self, statements: Statements, namespace: str) -> None:
        self._statements = statements
        self._namespace = namespace

    async def read(self, keys: Sequence[str]) -> list[tuple[Record, float]]:
        rows = await self._statements.fetch("read_records", self._namespace, list(keys))
        found = {key: (decode_record(text, written_at), mark or 0) for key, text, written_at, mark in rows}
        return [found[key] for key in keys]

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        last = {write.key: write for write in writes}  # One statement cannot change a row twice.
        written: set[str] = set()
        for rows in _in_statements(map(last.__getitem__, sorted(last))):
            written.update(key for (key,) in await self._statements.write("write_records", self._namespace, rows))
        return [write.key in written and last[write.key] is write for write in writes]

    async def due(self, contracts: Sequence[str], now: float, limit: int, max_bytes: int) -> list[Parked]:
        rows = await self._statements.fetch("find_due_records", self._namespace, list(contracts), now, limit, max_bytes)
        return [Parked(command, len(text)) for (text,) in rows if (command := _RECORD.decode(text).parked)]

    async def is_busy(self, number: int) -> bool:
        ((is_busy,),) = await self._statements.fetch("is_busy", number)
        return bool(is_busy)

    async def fence(self, saga: str, era: float) -> None:
        await self._statements.fetch("set_fence", self._namespace, saga, era)

    async def is_fenced(self, saga: str, era: float) -> bool:
        ((is_fenced,),) = await self._statements.fetch("is_fenced", self._namespace, saga, era)
        return bool(is_fenced)

    async def recent(
        self, contract: str, sent_since: float, written_since: float, after: str | None, limit: int, max_bytes: int
    ) -> Page:
        sent_at, key = decode_place(after) if after else (sent_since, "")
        arguments = (contract, sent_at, key, written_since, limit, max_bytes)
        rows = await self._statements.fetch("list_recent_records", self._namespace, *arguments)
        whole = [row for row in rows if row[2] is not None]
        is_last = len(whole) == len(rows) < limit
        next = None if is_last else encode_place(whole[-1][1], whole[-1][0])
        return Page({key: _RECORD.decode(text) for key, _, text in whole}, next)


def encode_place(sent_at: float, key: str) -> str:
    return to_json((sent_at, key)).decode()


def encode_record(record: Record) -> str:
    return to_json(replace(record, written_at=None)).decode()


def decode_record(text: str | None, written_at: float | None) -> Record:
    record = _RECORD.decode(text) if text else Record()
    record.written_at = written_at
    return record


def _in_statements(writes: Iterable[Write]) -> Iterator[list[Row]]:
    """The rows for each statement. They are encoded only as they are needed."""
    rows: list[Row] = []
    size = 0
    for write in writes:
        rows.append(row := record_row(write))
        if (size := size + len(row[4])) >= STATEMENT_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def record_row(write: Write) -> tuple[Any, ...]:
    """The arguments of write_records.sql, in order."""
    key, contract, record, sent_at, follows, era = write
    text, saga = encode_record(record), record.saga if era else None
    return key, contract, record.revision, record.wake_at, text, sent_at, record.written_at, follows, saga, era
