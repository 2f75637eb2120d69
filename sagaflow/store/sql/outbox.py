"""The operations of `OutboxStore` as SQL statements."""

from collections.abc import Sequence
from itertools import groupby

from sagaflow.store.outbox import RESERVED_FOR, Held
from sagaflow.store.sql.statements import Statements


class SqlOutboxStore:
    def __init__(self, statements: Statements, namespace: str) -> None:
        self._statements = statements
        self._namespace = namespace

    async def take(self, sagas: Sequence[str] | None, now: float, limit: int, max_bytes: int) -> list[tuple[int, str]]:
        names, until = None if sagas is None else list(sagas), now + RESERVED_FOR
        rows = await self._statements.fetch("take_outbox", self._namespace, names, now, until, limit, max_bytes)
        return sorted((id, body) for id, body in rows)

    async def about(self, ids: Sequence[str], limit: int, max_bytes: int) -> dict[str, list[tuple[int, str]]]:
        rows = await self._statements.fetch("read_callers_rows", self._namespace, list(ids), limit, max_bytes)
        return {run: [(id, body) for _, id, body in group] for run, group in groupby(rows, lambda row: row[0])}

    async def unrecorded(self, ids: Sequence[str]) -> dict[str, bool]:
        rows = await self._statements.fetch("find_unrecorded", self._namespace, list(ids))
        return {id: bool(is_waiting) for id, is_waiting in rows}

    async def hold(self, rows: Sequence[Held]) -> None:
        await self._statements.write("hold_outbox", self._namespace, rows)

    async def withdraw(self, topic: str, keys: Sequence[str]) -> None:
        await self._statements.fetch("withdraw_outbox", self._namespace, topic, list(keys))

    async def remove(self, ids: Sequence[int]) -> None:
        await self._statements.fetch("delete_outbox", list(ids))
