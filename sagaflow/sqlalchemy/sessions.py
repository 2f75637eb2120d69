"""`ctx.tx` as the user's own SQLAlchemy session, with the inbox record in its transaction."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import Connection, Engine, TextClause, event, exc, text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker
from sqlalchemy.pool import ConnectionPoolEntry

from sagaflow.concurrency.containment import Aborted
from sagaflow.core.definition.participant import Isolation
from sagaflow.core.protocol.errors import DefinitionError, Unavailable
from sagaflow.sqlalchemy import pool
from sagaflow.sqlalchemy.session_state import SessionState, on_statement
from sagaflow.store import faults
from sagaflow.store.database import Escaped, ReadOnly
from sagaflow.store.inbox import InboxStore
from sagaflow.store.postgres.watchdog import Watch, Watchdog
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.transactions import begin_script, level_name

T = TypeVar("T")

_NO_CURSOR = "34000"
_TRANSACTION = "sagaflow_transaction"
"""The key under which a pooled connection's `info` has the handler's transaction that is using it."""

_known_engines: WeakSet[Engine] = WeakSet()
_open: dict[Session, "_Transaction"] = {}
"""The transactions of the handlers that are running."""


def sqlalchemy(sessions: async_sessionmaker[Any] | sessionmaker[Any]) -> "Sessions":
    """For `Participant(db=...)`. Its engine must be on the PostgreSQL database that the worker is given."""
    if not isinstance(sessions, async_sessionmaker | sessionmaker):
        raise DefinitionError(f"sqlalchemy() was given {sessions!r}. Give it a sessionmaker or an async_sessionmaker.")
    return Sessions(sessions)


class Sessions:
    def __init__(self, make: Callable[..., AsyncSession | Session]) -> None:
        self._make = make
        self.is_async = isinstance(make, async_sessionmaker)
        self._default_level: str | None = None
        """The engine's or else the database's. It is read when a worker checks the sessions at its start."""
        self._engine: Engine
        self._watchdog = Watchdog(lambda query: pool.ask(self._engine, query))

    def takes_snapshot(self, isolation: Isolation | None) -> bool:
        return (level_name(isolation) if isolation else self._default_level) in ("REPEATABLE READ", "SERIALIZABLE")

    @asynccontextmanager
    async def transaction(
        self, *, isolation: Isolation | None = None, busy: Sequence[int] = ()
    ) -> AsyncIterator["_Transaction"]:
        # Once it is closed, a task that the handler left behind cannot begin another transaction in it.
        transaction = _Transaction(self._make(close_resets_only=False))
        self._engine = transaction.engine
        if self._engine not in _known_engines:
            _listen(self._engine)
        with self._watchdog.watching(transaction.watch):
            try:
                await transaction.begin(isolation, busy)
                if not (self._default_level or isolation):
                    self._default_level = await transaction.run(lambda one: one.connection().get_isolation_level())
                try:
                    yield transaction
                except Exception:
                    transaction.check_connection()
                    raise
                transaction.check_connection()
            finally:
                with suppress(exc.SQLAlchemyError, OSError):
                    await transaction.run(transaction.close)


class _Transaction:
    """Each operation is written for a plain Session, and runs in a greenlet if the session is async, or a thread."""

    def __init__(self, session: AsyncSession | Session) -> None:
        self.connection = session
        self.committed = self.may_commit = False
        self._session = session.sync_session if isinstance(session, AsyncSession) else session
        self._link: Connection | None = None
        self._root: object = None
        self._state: SessionState
        self._has_handler_ended = self._was_interrupted = False
        self.watch = Watch()
        try:
            self.engine = self._session.get_bind().engine
        except exc.UnboundExecutionError:
            raise DefinitionError("The SQLAlchemy sessions have no engine. Give the sessionmaker one.") from None
        if (dialect := self.engine.dialect.name) != "postgresql":
            raise DefinitionError(f"The SQLAlchemy engine is for {dialect}. A participant's must be for PostgreSQL.")

    async def run(self, work: Callable[[Session], T]) -> T:
        if isinstance(self.connection, AsyncSession):
            return await self.connection.run_sync(work)
        return await asyncio.to_thread(work, self._session)

    async def begin(self, isolation: Isolation | None, busy: Sequence[int]) -> None:
        def work(session: Session) -> None:
            pool.watch_checkout(self.engine, self.watch)
            link = session.connection(execution_options={"isolation_level": level_name(isolation)} if isolation else {})
            self._link, self._root, self._state = link, session.get_transaction(), SessionState(session, link)
            link.info[_TRANSACTION] = self
            pool.watch_statements(link, self.watch)
            try:
                self._state.begin(begin_script(self.watch.mark, busy))
            except exc.DBAPIError:
                pool.discard(link)
                raise
            _open[session] = self

        try:
            await self.run(work)
        except Exception as error:  # Each driver has errors of its own for a server that is down.
            raise faults.unavailable(pool.DATABASE, self.watch.problem or faults.why_not_begun(error)) from None

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        values = {f"p{number}": list(arg) if isinstance(arg, tuple) else arg for number, arg in enumerate(args, 1)}

        def work(session: Session) -> Sequence[Row]:
            self._end_handler()
            assert self._link
            return self._link.execute(_query(name), values).all()

        return await self.run(work)

    def _end_handler(self) -> None:
        if self._has_handler_ended:
            return
        self._has_handler_ended = True
        with _users_code():
            self._session.flush()
        try:
            self._state.end_handler()
        except exc.DBAPIError as error:
            if (code := faults.sqlstate(error)) == _NO_CURSOR:
                raise Escaped from None
            if code == ReadOnly.SQLSTATE:
                raise ReadOnly from None
            raise

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        return await self.fetch(name, namespace, *zip(*rows, strict=True))

    def check(self) -> None:
        if self._session.get_transaction() is not self._root:
            raise Escaped

    def check_connection(self) -> None:
        if self.committed:
            return
        if self.watch.problem:
            raise faults.unavailable(pool.DATABASE, self.watch.problem)
        if self._link and self._link.invalidated and not self._was_interrupted:
            raise self.watch.lost(pool.DATABASE)

    def inbox(self, namespace: str, *, may_commit: bool = False) -> InboxStore:
        return SqlInboxStore(self, namespace)

    async def commit(self) -> None:
        def work(session: Session) -> None:
            self._end_handler()
            self._state.before_commit()
            self.may_commit = True
            try:
                with _users_code():
                    session.commit()
            except exc.DBAPIError as error:
                if error.connection_invalidated:
                    raise Unavailable("The connection of the SQLAlchemy session was lost as it committed.") from None
                raise

        await self.run(work)
        self.committed = True

    def close(self, session: Session) -> None:
        """A task that the handler left behind may still be using the session. It must not keep a transaction open."""
        try:
            session.close()
        except exc.SQLAlchemyError:
            if self._link and not self._link.closed:
                self._link.invalidate()
                self._link.close()
        finally:
            _open.pop(session, None)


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
    event.listen(engine, "before_cursor_execute", on_statement)


def _on_invalidate(_connection: object, entry: ConnectionPoolEntry, error: BaseException | None) -> None:
    """SQLAlchemy also drops a connection whose statement is cancelled, as by a timeout or a TaskGroup."""
    if transaction := entry.info.pop(_TRANSACTION, None):
        transaction.watch.cut = None
        transaction._was_interrupted = not isinstance(error, Exception)


def _on_checkin(_connection: object, entry: ConnectionPoolEntry) -> None:
    if transaction := entry.info.pop(_TRANSACTION, None):
        transaction.watch.cut = None  # The connection is now someone else's.
        transaction.watch.answered()
        if transaction._state.is_spoilt:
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


@cache
def _query(name: str) -> TextClause:
    bare = re.sub(r"--.*", "", statement("postgres", name))
    cast = re.sub(r"(\$\d+)::([\w\[\]]+)", r"CAST(\1 AS \2)", bare)
    return text(re.sub(r"\$(\d+)", r":p\1", cast))
