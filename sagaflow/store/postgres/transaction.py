"""Running statements on one PostgreSQL connection, and committing a handler's transaction."""

from collections.abc import Sequence
from typing import Any

import asyncpg

from sagaflow.store.database import Escaped
from sagaflow.store.inbox import InboxStore
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.statements import Row, statement

STATEMENT_TIMEOUT = 30


class PostgresTransaction:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.committed = False

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self.connection.fetch(statement("postgres", name), *args, timeout=STATEMENT_TIMEOUT)
        return rows

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        return await self.fetch(name, namespace, *zip(*rows, strict=True))

    def check(self) -> None:
        if not self.connection.is_in_transaction():
            raise Escaped

    def inbox(self, namespace: str, *, may_commit: bool = False) -> InboxStore:
        return SqlInboxStore(_CommittingWrite(self) if may_commit else self, namespace)

    async def commit(self, first: str = "") -> None:
        try:
            await self.connection.execute(first + statement("postgres", "commit_handler"), timeout=STATEMENT_TIMEOUT)
        except asyncpg.InvalidCursorNameError:
            raise Escaped from None
        except TimeoutError:
            self.connection.terminate()  # It may have committed, so make it count as an outage.
            raise
        self.committed = True


class _CommittingWrite:
    """Sends the write of one inbox record in the same message as the commit, which saves a round trip.

    A message with several statements can take no parameters, so the values are quoted.
    """

    def __init__(self, transaction: PostgresTransaction) -> None:
        self._transaction = transaction
        self.fetch = transaction.fetch

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        (row,) = rows
        try:
            await self._transaction.commit(
                statement("postgres", "write_last_record").format(*map(_literal, (namespace, *row)))
            )
        except asyncpg.DivisionByZeroError:
            if not self._transaction.connection.is_in_transaction():
                raise  # From a deferred trigger of the handler's.
            await self._transaction.connection.execute("ROLLBACK TO sagaflow_last", timeout=STATEMENT_TIMEOUT)
            return []
        return [row[:1]]


def _literal(value: str | float | None) -> str:
    if isinstance(value, str):
        return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)
