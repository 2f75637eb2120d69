"""`ctx.tx` as the user's own SQLAlchemy session, with the inbox record in its transaction."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar
from weakref import WeakSet

from sqlalchemy import Connection, Engine, event, exc
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session
from sqlalchemy.pool import ConnectionPoolEntry

from sagaflow.concurrency.containment import Aborted
from sagaflow.core.definition.participant import Isolation
from sagaflow.core.protocol.errors import DefinitionError, Unavailable
from sagaflow.sqlalchemy import pool
from sagaflow.sqlalchemy.tables import CoreTables, vendor_of
from sagaflow.store.database import Escaped
from sagaflow.store.service.guards import MysqlGuard
from sagaflow.store.service.postgres_guard import PostgresGuard
from sagaflow.store.service.transaction import ServiceTransaction
from sagaflow.store.sql.transactions import level_name

T = TypeVar("T")

_TRANSACTION = "sagaflow_transaction"
"""The key under which a connection's `info` and its execution options have the handler's transaction."""
_HARMLESS = ("sqlalchemy.", "sagaflow.")
"""The packages whose listeners need no setting."""

_known_engines: WeakSet[Engine] = WeakSet()
_open: dict[Session, "SessionTransaction"] = {}
"""The transactions of the handlers that are running."""


def engine_of(session: AsyncSession | Session) -> Engine:
    try:
        return session.get_bind().engine
    except exc.UnboundExecutionError:
        raise DefinitionError("The SQLAlchemy sessions have no engine. Give the sessionmaker one.") from None


class SessionTransaction(ServiceTransaction):
    """Each operation is written for a plain Session, and runs in a greenlet if the session is async, or a thread."""

    def __init__(self, session: AsyncSession | Session) -> None:
        super().__init__()
        self.connection = session
        self.may_commit = self.was_interrupted = False
        self._session = session.sync_session if isinstance(session, AsyncSession) else session
        self._engine = engine_of(session)
        self._link: Connection | None = None
        self._root: object = None
        if self._engine not in _known_engines:
            _listen(self._engine)

    async def run(self, work: Callable[[], T]) -> T:
        if isinstance(self.connection, AsyncSession):
            return await self.connection.run_sync(lambda _: work())
        return await asyncio.to_thread(work)

    def begin(self, isolation: Isolation | None, busy: Sequence[int]) -> None:
        session, is_postgres = self._session, vendor_of(self._engine.dialect) == "postgresql"
        if is_postgres:  # Only there can the watchdog tell a silent connection from a slow statement.
            pool.watch_checkout(self._engine, self.watch)
        link = session.connection(execution_options={"isolation_level": level_name(isolation)} if isolation else {})
        self._link, self._root, self.tables = link, session.get_transaction(), CoreTables(link)
        if is_postgres:
            listeners = [*link.engine.pool.dispatch.connect, *session.dispatch.before_commit]
            may_reset = all(str(getattr(one, "__module__", "")).startswith(_HARMLESS) for one in listeners)
            self.guard = PostgresGuard(self.tables, self.watch, may_reset=may_reset)
            pool.watch_statements(link, self.watch)
        else:
            self.guard = MysqlGuard(self.tables, self.watch)
        link.info[_TRANSACTION] = _open[session] = self
        link.execution_options(**{_TRANSACTION: self})
        try:
            self.guard.begin(busy)
        except exc.DBAPIError:
            pool.discard(link)
            raise

    def flush(self) -> None:
        with _users_code():
            self._session.flush()

    def check(self) -> None:
        if self._session.get_transaction() is not self._root:
            raise Escaped

    def finish(self) -> None:
        self.guard.before_listeners()
        self.may_commit = True
        try:
            with _users_code():
                self._session.commit()
        except exc.DBAPIError as error:
            if error.connection_invalidated:
                raise Unavailable("The connection of the SQLAlchemy session was lost as it committed.") from None
            raise
        self.committed = True

    async def close(self) -> bool:
        is_lost = bool(self._link and self._link.invalidated and not self.was_interrupted)
        with suppress(exc.SQLAlchemyError, OSError):
            await self.run(self._close)
        return is_lost

    def _close(self) -> None:
        """A task that the handler left behind may still be using the session. It must not keep a transaction open."""
        try:
            self._session.close()
        except exc.SQLAlchemyError:
            if self._link and not self._link.closed:
                self._link.invalidate()
                self._link.close()
        finally:
            _open.pop(self._session, None)


@contextmanager
def _users_code() -> Iterator[None]:
    """A flush and a commit call the service's own listeners. What those raise is no outage of this database."""
    try:
        yield
    except Unavailable as error:
        raise Aborted(error) from None


def _listen(engine: Engine) -> None:
    _known_engines.add(engine)
    pool.listen(engine)
    event.listen(engine, "invalidate", _on_invalidate)
    event.listen(engine, "checkin", _on_checkin)
    event.listen(engine, "before_cursor_execute", _on_statement)
    event.listen(engine, "commit", _before_commit)
    event.listen(engine, "rollback", _before_rollback)


def _on_statement(link: Connection, _cursor: object, sql: str, *_: object) -> None:
    if transaction := link.get_execution_options().get(_TRANSACTION):
        transaction.guard.see(sql)


def _before_commit(link: Connection) -> None:
    if (transaction := link.get_execution_options().get(_TRANSACTION)) and transaction.may_commit:
        transaction.guard.before_commit()


def _before_rollback(link: Connection) -> None:
    if (transaction := link.get_execution_options().get(_TRANSACTION)) and not link.invalidated:
        transaction.guard.before_rollback()


def _on_invalidate(_connection: object, entry: ConnectionPoolEntry, error: BaseException | None) -> None:
    """SQLAlchemy also drops a connection whose statement is cancelled, as by a timeout or a TaskGroup."""
    if transaction := entry.info.pop(_TRANSACTION, None):
        transaction.watch.cut = None
        transaction.was_interrupted = not isinstance(error, Exception)


def _on_checkin(_connection: object, entry: ConnectionPoolEntry) -> None:
    if transaction := entry.info.pop(_TRANSACTION, None):
        transaction.watch.cut = None  # The connection is now someone else's.
        transaction.watch.answered()
        if transaction.guard.is_spoilt:
            entry.invalidate()


@event.listens_for(Session, "after_rollback")
def _on_rollback(session: Session) -> None:
    """A commit gives the connection back, which ends the wait. The rollback after a failed flush does not."""
    if transaction := _open.get(session):
        transaction.watch.answered()


@event.listens_for(Session, "before_commit")
def _refuse_commit(session: Session) -> None:
    if (transaction := _open.get(session)) and not (transaction.may_commit or session.in_nested_transaction()):
        raise RuntimeError(
            "A handler must not commit ctx.tx: sagaflow commits it together with the inbox record. "
            "Use flush() to get generated values, and begin_nested() for a savepoint."
        )
