"""PostgreSQL through asyncpg."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any

import asyncpg

from sagaflow.core.definition.participant import Isolation
from sagaflow.core.protocol.errors import ConfigurationError, Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.settings import address
from sagaflow.store import faults
from sagaflow.store.database import ServerSettings, Stale
from sagaflow.store.postgres import schema
from sagaflow.store.postgres.connection import Connection, HandlerConnection
from sagaflow.store.postgres.connector import Connector
from sagaflow.store.postgres.eras import PostgresEraStore
from sagaflow.store.postgres.transaction import RESET, STATEMENT_TIMEOUT, PostgresStatements, PostgresTransaction
from sagaflow.store.postgres.watchdog import Watch, Watchdog
from sagaflow.store.runs import Overtaken
from sagaflow.store.sql.schema import check_schema, migrations
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.stores import SqlStores
from sagaflow.store.sql.transactions import begin_script, level_name

KEEP_IDLE_FOR = 5.0
"""A pool closes a connection that it has not needed for this long, to leave room on the server."""
_PLAN_ONCE = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}
"""Planning costs more than these queries do. A plan that is made while a table is empty must still use its index."""
_PLAN_AFRESH = "BEGIN; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = on"
_READ_COMMITTED = {"default_transaction_isolation": "read committed"}
"""sagaflow's own statements rely on a compare-and-set that loses. At a higher level, it would raise."""


class Postgres(SqlStores):
    """Handlers have a pool of their own, so that they cannot starve the writes that keep leases alive."""

    joins_writes = True
    _own: "asyncpg.Pool[asyncpg.Record]"
    _handlers: "asyncpg.Pool[asyncpg.Record]"

    def __init__(self, url: str, *, connections: int = 16, for_reading: bool = False) -> None:
        """For reading, a standby will do, and each query is planned for its own arguments, as searches need."""
        self._url = url
        self._connector = Connector(url, may_be_read_only=for_reading)
        self._watchdog = Watchdog(self._ask)
        self._connections = connections
        self._prepare = not for_reading and self._connector.url.may_prepare
        self._is_direct = self._is_read_committed = True
        self._pools: list[asyncpg.Pool[asyncpg.Record]] = []

    def _pool(self, size: int, kind: Any, *, prepare: bool, **settings: str) -> "asyncpg.Pool[asyncpg.Record]":
        async def no_reset(_connection: object) -> None:
            """The message that ends a handler's transaction resets the session, which saves a round trip."""

        async def connect(*_dsn: object, **options: Any) -> Any:
            return await self._connector.connect(**options)

        return asyncpg.create_pool(
            connect=connect,
            min_size=0,
            max_inactive_connection_lifetime=KEEP_IDLE_FOR,
            max_size=size,
            reset=no_reset,
            connection_class=kind,
            statement_cache_size=100 if prepare else 0,
            server_settings=settings,
        )

    async def open(self, *, migrate: bool = True) -> None:
        scripts = migrations("postgres")
        connection = await self._connector.connect(statement_cache_size=0)
        with self._faults(), self._watchdog.watching(connection.new_watch()):
            try:
                self._is_direct = connection.is_direct
                level = await connection.fetchval("SHOW default_transaction_isolation", timeout=STATEMENT_TIMEOUT)
                self._is_read_committed = level.startswith("read")
                version = await schema.read_version(connection)
                if version.current < len(scripts) and migrate:
                    version = await schema.upgrade(connection)
            except asyncpg.InsufficientPrivilegeError as error:
                raise ConfigurationError(
                    f"This user may not set up or read sagaflow's tables at {address(self._url)}: {error}. "
                    "Run `sagaflow migrate --grant USER` as a user who may."
                ) from None
            finally:
                with suppress(Exception):
                    await connection.close(timeout=2)
        prepare = self._prepare and self._is_direct
        settings = (_PLAN_ONCE if prepare else {}) | (_READ_COMMITTED if self._is_direct else {})
        self._own = await self._pool(3, Connection, prepare=prepare, **settings)
        self._handlers = await self._pool(self._connections, HandlerConnection, prepare=prepare)
        self._pools += [self._own, self._handlers]
        check_schema(address(self._url), version, len(scripts))

    async def close(self) -> None:
        for pool in self._pools:
            with suppress(TimeoutError, asyncpg.InterfaceError):
                await asyncio.wait_for(pool.close(), 2)  # If it is cut short, it terminates the connections.

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        async with self._own_statements() as statements:
            return await statements.fetch(name, *args)

    async def search(self, name: str, *args: Any) -> Sequence[Row]:
        async with self._own_statements(_PLAN_AFRESH if self._prepare else None) as statements:
            return await statements.fetch(name, *args)

    def eras(self, namespace: str) -> PostgresEraStore:
        return PostgresEraStore(self, namespace)

    async def server_settings(self) -> ServerSettings:
        return ServerSettings(*(await self.fetch("read_settings"))[0])

    async def run_script(self, script: str) -> None:
        async with self._connection(self._own) as (connection, _):
            with self._faults():
                await connection.execute(script)

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        async with self._own_statements() as statements:
            return await statements.write(name, namespace, rows)

    def takes_snapshot(self, isolation: Isolation | None) -> bool:
        return isolation != "read_committed" if isolation else not self._is_read_committed

    @asynccontextmanager
    async def transaction(
        self, *, exclusive: bool = False, isolation: Isolation | None = None, busy: Sequence[int] = ()
    ) -> AsyncIterator[PostgresTransaction]:
        if exclusive:
            isolation = "read_committed"  # It must see what was committed while it waited for its turn.
        begin = f"BEGIN ISOLATION LEVEL {level_name(isolation)};" if isolation else "BEGIN;"
        async with self._connection(self._handlers) as (connection, watch):
            try:
                await connection.execute(begin + begin_script(watch.mark, busy), timeout=STATEMENT_TIMEOUT)
                if exclusive:
                    await connection.execute(f"SET LOCAL lock_timeout = 0; {statement('postgres', 'lock_schema')}")
                    await connection.execute(statement("postgres", "avoid_our_schema"))
            except Exception as error:
                raise self._unavailable(watch.problem or faults.why_not_begun(error)) from None
            transaction = PostgresTransaction(connection)
            try:
                yield transaction
            except Exception:
                await self._roll_back(connection, watch)
                raise
            if not transaction.committed:
                await self._roll_back(connection, watch)

    def serial(self) -> AbstractAsyncContextManager[PostgresStatements]:
        return self._own_statements(statement("postgres", "begin_serial"))

    @asynccontextmanager
    async def _own_statements(self, begin: str | None = None) -> AsyncIterator[PostgresStatements]:
        """With `begin`, they are in a transaction that commits when the block ends."""
        if not (begin or self._is_direct or self._is_read_committed):
            # A pooler does not pass on a connection's default level.
            begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
        async with self._connection(self._own) as (connection, _):
            with self._faults():
                if begin is None:
                    yield PostgresStatements(connection)
                    return
                await connection.execute(begin, timeout=STATEMENT_TIMEOUT)
                try:
                    yield PostgresStatements(connection)
                except (asyncpg.PostgresError, Overtaken):
                    await connection.execute("ROLLBACK", timeout=STATEMENT_TIMEOUT)
                    raise
                await connection.execute("COMMIT", timeout=STATEMENT_TIMEOUT)

    async def _roll_back(self, connection: Any, watch: Watch) -> None:
        """If the rollback fails, the database caused whatever went wrong."""
        try:
            await connection.execute(f"ROLLBACK; {RESET}", timeout=STATEMENT_TIMEOUT)
        except Exception as error:
            if "another operation is in progress" not in str(error):
                raise watch.lost(self._connector.name) from None
            connection.terminate()  # A task that the handler left behind is still using it.
        if watch.problem:
            raise self._unavailable(watch.problem)

    @asynccontextmanager
    async def _connection(self, pool: "asyncpg.Pool[asyncpg.Record]") -> AsyncIterator[tuple[Any, Watch]]:
        with self._faults():
            connection: Any = await pool.acquire()
        try:
            with self._faults():
                if self._connector.must_write and connection.has_become_read_only():
                    raise self._unavailable(faults.READ_ONLY)
                watch = connection.new_watch()
            with self._watchdog.watching(watch):
                yield connection, watch
        except BaseException as error:
            if isinstance(error, Unavailable | Stale) or not isinstance(error, Exception):
                with suppress(asyncpg.InterfaceError):
                    connection.terminate()  # It may be frozen, read-only, or in mid-transaction.
            raise
        finally:
            await pool.release(connection)

    async def _ask(self, query: str) -> Sequence[Row]:
        connection = await self._connector.connect(statement_cache_size=0)
        try:
            with self._faults():
                rows: Sequence[Any] = await connection.fetch(query, timeout=self._connector.url.connect_timeout)
                return rows
        finally:
            connection.terminate()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if faults.is_outage(error):
                raise self._unavailable(describe(error)) from None
            raise

    def _unavailable(self, problem: str) -> Unavailable:
        return faults.unavailable(self._connector.name, problem)
