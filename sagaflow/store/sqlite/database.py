"""SQLite, for embedded mode and tests. The process has one connection, and one task uses it at a time."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sagaflow.concurrency.outage import InterpreterExiting
from sagaflow.core.definition.participant import Isolation
from sagaflow.core.protocol.errors import ConfigurationError, Unavailable
from sagaflow.store.database import Escaped, Stale
from sagaflow.store.faults import is_disk_fault, is_outage
from sagaflow.store.inbox import InboxStore
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.schema import SchemaVersion, check_schema, migrations
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.stores import SqlStores
from sagaflow.store.sqlite.queries import Queries, Record, bind, split

T = TypeVar("T")

IDLE_TIMEOUT = 10.0
"""Short, because everything else in the process waits for an open transaction."""
OLDEST_VERSION = (3, 35)
"""The first with RETURNING and MATERIALIZED."""


class Sqlite(SqlStores):
    """With no path it is in memory and uses no thread. Only one process may run a file, but others may open it."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path and path.resolve()
        self.lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "sagaflow-sqlite") if path else None
        self._connection: sqlite3.Connection | None = None
        self._claim: sqlite3.Connection | None = None

    async def open(self, *, migrate: bool = True) -> None:
        """Only the process that runs the file migrates it."""
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            found, needed = (".".join(map(str, one)) for one in (sqlite3.sqlite_version_info, OLDEST_VERSION))
            raise ConfigurationError(
                f"This Python has SQLite {found}, and embedded mode and sagaflow.testing need {needed} or later. "
                "Use a Python with a newer SQLite, or run on RabbitMQ and PostgreSQL."
            )
        try:
            version = await self.run(lambda _: self._open(migrate))
        except (sqlite3.Error, OSError) as error:
            raise ConfigurationError(
                f"Cannot use {self.path} as sagaflow's SQLite file: {error}. "
                + ("Choose another file." if migrate else "Start `sagaflow dev` on it first.")
            ) from None
        check_schema(str(self.path), SchemaVersion(version, version), len(migrations("sqlite")))

    def _open(self, migrate: bool) -> int:
        if self.path and migrate:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._claim = _claim(self.path)
            if self._claim is None:
                raise ConfigurationError(
                    f"Another process is already running {self.path}. Stop it, or choose another file. "
                    "Several processes need RabbitMQ and PostgreSQL."
                )
        target = f"{self.path.as_uri()}?mode={'rwc' if migrate else 'rw'}" if self.path else ":memory:"
        connection = self._connection = sqlite3.connect(target, uri=True, isolation_level=None, timeout=15)
        connection.row_factory = Record
        connection.execute("PRAGMA foreign_keys = ON")
        if self.path:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
        version = 0
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'sagaflow_migrations'").fetchall():
            version = connection.execute("SELECT max(version) FROM sagaflow_migrations").fetchone()[0]
        for script in migrations("sqlite")[version:] if migrate else ():
            version += 1
            connection.executescript(f"BEGIN; {script} INSERT INTO sagaflow_migrations VALUES ({version}); COMMIT;")
        return version

    async def server_settings(self) -> None:
        return None

    async def close(self) -> None:
        await self.run(lambda _: self._close())

    def _close(self) -> None:
        for connection in (self._connection, self._claim):
            if connection:
                connection.close()
        self._connection = self._claim = None

    async def run(self, work: Callable[[Any], T]) -> T:
        """Call it with the connection, on the connection's thread. Calls run in the order that they were made."""
        if self._thread is None:
            return work(self._connection)
        try:
            result = self._thread.submit(lambda: work(self._connection))
        except RuntimeError as error:
            raise InterpreterExiting(str(error)) from None
        return await asyncio.shield(asyncio.wrap_future(result))

    def roll_back(self, *, reset: bool = False) -> None:
        """It does not wait, so a cancelled task can call it too."""

        def work() -> None:
            if self._connection:
                self._connection.rollback()
                if reset:
                    _reset(self._connection)

        self._thread.submit(work) if self._thread else work()

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        async with self.lock:
            with self.faults():
                return await self.run(lambda connection: _fetch(connection, name, args))

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        def work(connection: sqlite3.Connection) -> Sequence[Row]:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return _write(connection, name, namespace, rows)

        async with self.lock:
            with self.faults():
                return await self.run(work)

    def eras(self, namespace: str) -> None:
        return None

    def takes_snapshot(self, isolation: Isolation | None) -> bool:
        return False

    @asynccontextmanager
    async def transaction(
        self, *, exclusive: bool = False, isolation: Isolation | None = None, busy: Sequence[int] = ()
    ) -> AsyncIterator["_Transaction"]:
        """One is open at a time, which satisfies every isolation level."""
        transaction = _Transaction(self)
        try:
            yield transaction
        except Exception:
            transaction.raise_outage()
            raise
        finally:
            transaction.end(Stale("ctx.tx was used after its handler had returned"))

    @asynccontextmanager
    async def serial(self) -> AsyncIterator["_Transaction"]:
        with self.faults():
            async with self.transaction() as transaction:
                yield transaction
                await transaction.commit()

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if is_outage(error):
                raise self.unavailable(error) from None
            raise

    def unavailable(self, error: sqlite3.Error) -> Unavailable:
        return Unavailable(f"The SQLite file {self.path} cannot be used: {error}.")


class _Transaction:
    """It takes the connection at its first statement, so a handler that is slow before that blocks nobody."""

    executor: Executor | None = None

    def __init__(self, database: Sqlite) -> None:
        self.connection = Queries(self._query)
        self.committed = False
        self._database = database
        self._busy = asyncio.Lock()
        self._has_lock = False
        self._idle: asyncio.TimerHandle | None = None
        self._ended: Exception | None = None
        self._aborted = self._needs_reset = False

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        return await self._run(lambda connection: _fetch(connection, name, args))

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        if self._needs_reset:
            await self._run(lambda connection: connection.execute("PRAGMA query_only = OFF").close())
        return await self._run(lambda connection: _write(connection, name, namespace, rows))

    def check(self) -> None:
        if self._ended:
            raise self._ended

    def raise_outage(self) -> None:
        if isinstance(self._ended, Unavailable):
            raise self._ended

    def inbox(self, namespace: str, *, may_commit: bool = False) -> InboxStore:
        return SqlInboxStore(self, namespace)

    async def commit(self) -> None:
        await self._run(lambda connection: connection.commit())
        self.committed = True
        self.end(Stale("the transaction has been committed"))

    def end(self, why: Exception) -> None:
        self._ended = self._ended or why
        if self._idle:
            self._idle.cancel()
        if self._has_lock:
            self._has_lock = False
            self._database.roll_back(reset=self._needs_reset)
            self._database.lock.release()

    async def _query(self, keyword: str, work: Callable[[sqlite3.Connection], T]) -> T:
        if keyword in ("COMMIT", "END", "ROLLBACK"):
            self.end(Escaped())
        elif keyword == "ROLLBACK TO":
            self._aborted = False
        elif keyword in ("CREATE", "PRAGMA"):
            self._needs_reset = True
        return await self._run(work)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        async with self._busy:
            self.check()
            if self._aborted:  # As on PostgreSQL, so that a handler that passes here passes there.
                raise sqlite3.DatabaseError("an earlier statement failed, which aborted the transaction")
            if self._idle:
                self._idle.cancel()
            try:
                if not self._has_lock:
                    await self._begin()
                return await self._database.run(work)
            except sqlite3.Error as error:
                self._aborted = True
                if is_disk_fault(error):
                    self.end(self._database.unavailable(error))
                    self.check()
                raise
            finally:
                stale = Stale(f"the transaction was idle for {IDLE_TIMEOUT:g} s while the whole process waited for it")
                self._idle = asyncio.get_running_loop().call_later(IDLE_TIMEOUT, self.end, stale)

    async def _begin(self) -> None:
        await self._database.lock.acquire()
        self._has_lock = True
        if self._ended:
            self.end(self._ended)
            self.check()
        try:
            with self._database.faults():
                await self._database.run(lambda connection: connection.execute("BEGIN IMMEDIATE").close())
        except Unavailable as error:
            self.end(error)
            raise


def _fetch(connection: sqlite3.Connection, name: str, args: Sequence[Any]) -> Sequence[Row]:
    return connection.execute(statement("sqlite", name), bind(args)).fetchall()


def _write(connection: sqlite3.Connection, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
    """For each row, run the file's first statement, and the others only if that one returns something."""
    first, *others = split(statement("sqlite", name))
    returned: list[Row] = []
    for row in rows:
        values = bind((namespace, *row))
        if won := connection.execute(first, values).fetchall():
            returned += won
            for other in others:
                returned += connection.execute(other, values).fetchall()
    return returned


def _reset(connection: sqlite3.Connection) -> None:
    """Remove what a handler may have left on the connection."""
    connection.execute("PRAGMA query_only = OFF")
    for kind, name in connection.execute("SELECT type, name FROM sqlite_temp_master WHERE type <> 'index'").fetchall():
        quoted = name.replace('"', '""')
        if not name.startswith("sqlite_"):
            connection.execute(f'DROP {kind} IF EXISTS temp."{quoted}"')


def _claim(path: Path) -> sqlite3.Connection | None:
    """An exclusive lock on a file beside it, which works on every system and ends with the process."""
    lock = sqlite3.connect(f"{path}.lock", isolation_level=None, timeout=0.1, check_same_thread=False)
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        lock.close()
        return None
    return lock


def is_running(path: Path) -> bool:
    """Whether some process is running this file."""
    if not Path(f"{path.resolve()}.lock").exists():
        return False
    if lock := _claim(path.resolve()):
        lock.close()
    return lock is None
