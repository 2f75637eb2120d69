"""`ctx.tx` as the user's own SQLAlchemy session, with the inbox record in its transaction."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Connection, TextClause, event, exc, text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker

from sagaflow.core.protocol.errors import DefinitionError, Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.store.database import Escaped
from sagaflow.store.inbox import InboxStore
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.transactions import lost

T = TypeVar("T")


def sqlalchemy(sessions: async_sessionmaker[Any] | sessionmaker[Any]) -> "Sessions":
    """For `Participant(db=...)`. Its engine must be on the PostgreSQL database that the worker is given."""
    if not isinstance(sessions, async_sessionmaker | sessionmaker):
        raise DefinitionError(f"sqlalchemy() was given {sessions!r}. Give it a sessionmaker or an async_sessionmaker.")
    return Sessions(sessions)


class Sessions:
    def __init__(self, make: Callable[[], AsyncSession | Session]) -> None:
        self._make = make
        self.is_async = isinstance(make, async_sessionmaker)

    @asynccontextmanager
    async def transaction(self, *, exclusive: bool = False) -> AsyncIterator["_Transaction"]:
        transaction = _Transaction(self._make())
        try:
            await transaction.begin()
            try:
                yield transaction
            except Exception:
                transaction.check_connection()
                raise
            transaction.check_connection()
        finally:
            with suppress(exc.SQLAlchemyError, OSError):
                await transaction.run(lambda session: session.close())


class _Transaction:
    """Each operation is written for a plain Session, and runs in a greenlet if the session is async, or a thread."""

    def __init__(self, session: AsyncSession | Session) -> None:
        self.connection = session
        self.committed = False
        self._session = session.sync_session if isinstance(session, AsyncSession) else session
        self._link: Connection | None = None
        self._root: object = None
        self._began = time.monotonic()

    async def run(self, work: Callable[[Session], T]) -> T:
        if isinstance(self.connection, AsyncSession):
            return await self.connection.run_sync(work)
        return await asyncio.to_thread(work, self._session)

    async def begin(self) -> None:
        def work(session: Session) -> None:
            if (dialect := session.get_bind().dialect.name) != "postgresql":
                raise DefinitionError(
                    f"The SQLAlchemy engine is for {dialect}. A participant's must be for PostgreSQL."
                )
            self._link, self._root = session.connection(), session.get_transaction()
            session.execute(_one_statement("begin_handler", 1))  # SQLAlchemy begins for itself.
            event.listen(session, "before_commit", _refuse_commit)

        try:
            await self.run(work)
        except DefinitionError:
            raise
        except Exception as error:  # Each driver has errors of its own for a server that is down.
            raise Unavailable(f"The SQLAlchemy session's database cannot be used: {describe(error)}.") from None

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        values = {f"p{number}": list(arg) if isinstance(arg, tuple) else arg for number, arg in enumerate(args, 1)}
        return await self.run(lambda session: session.execute(_query(name), values).all())

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        return await self.fetch(name, namespace, *zip(*rows, strict=True))

    def check(self) -> None:
        if self._session.get_transaction() is not self._root:
            raise Escaped

    def check_connection(self) -> None:
        if self._link and self._link.invalidated and not self.committed:
            raise lost(self._began, Unavailable("The connection of the SQLAlchemy session was lost."))

    def inbox(self, namespace: str, *, may_commit: bool = False) -> InboxStore:
        return SqlInboxStore(self, namespace)

    async def commit(self) -> None:
        def work(session: Session) -> None:
            session.flush()
            try:
                session.execute(_one_statement("commit_handler", 0, 1))
            except exc.DBAPIError as error:
                if "sagaflow_guard" in str(error.orig):
                    raise Escaped from None
                raise
            event.remove(session, "before_commit", _refuse_commit)
            try:
                session.commit()
            except exc.DBAPIError as error:
                if error.connection_invalidated:
                    raise Unavailable("The connection of the SQLAlchemy session was lost as it committed.") from None
                raise

        await self.run(work)
        self.committed = True


def _refuse_commit(session: Session) -> None:
    if not session.in_nested_transaction():
        raise RuntimeError(
            "A handler must not commit ctx.tx: sagaflow commits it together with the inbox record. "
            "Use flush() to get generated values, and begin_nested() for a savepoint."
        )


def _without_comments(name: str) -> str:
    return re.sub(r"--.*", "", statement("postgres", name))


@cache
def _one_statement(name: str, first: int, last: int | None = None) -> TextClause:
    """Part of a script, in one round trip. Some drivers take only one statement at a time."""
    parts = _without_comments(name).split(";")[first:last]
    return text(f"DO $$ BEGIN {''.join(f'EXECUTE $part${part}$part$;' for part in parts)} END $$")


@cache
def _query(name: str) -> TextClause:
    cast = re.sub(r"(\$\d+)::([\w\[\]]+)", r"CAST(\1 AS \2)", _without_comments(name))
    return text(re.sub(r"\$(\d+)", r":p\1", cast))
