"""Running statements on one PostgreSQL connection, and committing a handler's transaction."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import asyncpg

from sagaflow.store.database import Escaped, ReadOnly
from sagaflow.store.faults import sqlstate
from sagaflow.store.inbox import InboxStore
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.statements import Row, statement

STATEMENT_TIMEOUT = 30

RESET = statement("postgres", "reset_session") + statement("postgres", "release_session_locks")
"""It follows COMMIT or ROLLBACK in the same message, so a pooler sends it to the same session."""


class PostgresStatements:
    def __init__(self, connection: Any) -> None:
        self.connection = connection

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        rows: Sequence[Row] = await self.connection.fetch(statement("postgres", name), *args, timeout=STATEMENT_TIMEOUT)
        return rows

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        return await self.fetch(name, namespace, *zip(*rows, strict=True))


class PostgresTransaction(PostgresStatements):
    """A handler's transaction. Its first statement of sagaflow's own is preceded by end_handler.sql."""

    executor: Executor | None = None

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.committed = False
        self._has_handler_ended = False

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        if not self._has_handler_ended:
            await self.execute(statement("postgres", "check_writable"))
        return await super().fetch(name, *args)

    async def execute(self, script: str) -> None:
        if not self._has_handler_ended:
            self._has_handler_ended, script = True, statement("postgres", "end_handler") + script
        try:
            await self.connection.execute(script, timeout=STATEMENT_TIMEOUT)
        except asyncpg.PostgresError as error:
            if sqlstate(error) == ReadOnly.SQLSTATE:
                raise ReadOnly from None
            raise

    def check(self) -> None:
        if not self.connection.is_in_transaction():
            raise Escaped

    def inbox(self, namespace: str, *, may_commit: bool = False) -> InboxStore:
        return SqlInboxStore(_CommittingWrite(self) if may_commit else self, namespace)

    async def commit(self, first: str = "") -> None:
        try:
            await self.execute(first + statement("postgres", "commit_handler") + RESET)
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
        except (asyncpg.DivisionByZeroError, asyncpg.ReadOnlySQLTransactionError) as error:
            try:
                await self._transaction.execute("ROLLBACK TO sagaflow_last;" + statement("postgres", "check_writable"))
            except (asyncpg.InvalidSavepointSpecificationError, asyncpg.NoActiveSQLTransactionError):
                raise error from None  # It did not come from the write, but from a deferred trigger of the handler's.
            return []
        return [row[:1]]


def _literal(value: str | float | None) -> str:
    if isinstance(value, str):
        return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)
