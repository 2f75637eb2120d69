"""PostgreSQL through asyncpg."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import asyncpg

from sagaflow.core.definition.participant import Isolation
from sagaflow.core.protocol.errors import ConfigurationError, Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.settings import address
from sagaflow.store.database import ServerSettings, Stale
from sagaflow.store.postgres import schema
from sagaflow.store.postgres.transaction import RESET, STATEMENT_TIMEOUT, PostgresStatements, PostgresTransaction
from sagaflow.store.sql.schema import check_schema, migrations
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.stores import SqlStores
from sagaflow.store.sql.transactions import Savepoint, begin_script, level_name, lost

if TYPE_CHECKING:
    _BaseConnection = asyncpg.Connection[asyncpg.Record]
else:
    _BaseConnection = asyncpg.Connection

CONNECT_TIMEOUT = 10
_PLAN_ONCE = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}
"""Planning costs more than these queries do. A plan that is made while a table is empty must still use its index."""
_READ_COMMITTED = {"default_transaction_isolation": "read committed"}
"""sagaflow's own statements rely on a compare-and-set that loses. At a higher level, it would raise."""
_DATA_FAULTS = ("22", "23", "54", "P0")


class _HandlerConnection(_BaseConnection):
    def transaction(self, **options: Any) -> Any:
        """A savepoint. asyncpg's own method refuses to nest inside a transaction that it did not begin."""
        return Savepoint(self.execute, **options)

    async def close(self, *, timeout: float | None = None) -> None:
        """A closed connection looks like an outage, so a handler that closed it would be called for ever."""
        if not self.is_closed() and self.is_in_transaction():
            raise RuntimeError("A handler must not close ctx.tx: sagaflow commits it together with the inbox record.")
        await super().close(timeout=timeout)


class Postgres(SqlStores):
    """Handlers have a pool of their own, so that they cannot starve the writes that keep leases alive."""

    _own: "asyncpg.Pool[asyncpg.Record]"
    _handlers: "asyncpg.Pool[asyncpg.Record]"

    def __init__(self, url: str, *, connections: int = 16, prepare: bool = True) -> None:
        """Without `prepare`, each query is planned for its own arguments, as searches need."""
        self._url = url
        self._connections = connections
        self._prepare = prepare
        self._is_direct = self._is_read_committed = True
        self._pools: list[asyncpg.Pool[asyncpg.Record]] = []

    def _pool(self, size: int, kind: Any, *, prepare: bool, **settings: str) -> "asyncpg.Pool[asyncpg.Record]":
        async def no_reset(_connection: object) -> None:
            """The message that ends a handler's transaction resets the session, which saves a round trip."""

        return asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=size,
            reset=no_reset,
            connection_class=kind,
            statement_cache_size=100 if prepare else 0,
            timeout=CONNECT_TIMEOUT,
            server_settings={"application_name": "sagaflow", **settings},
        )

    async def open(self, *, migrate: bool = True) -> None:
        scripts = migrations("postgres")
        with self._faults():
            connection = await asyncpg.connect(self._url, timeout=CONNECT_TIMEOUT, statement_cache_size=0)
            try:
                ((pid, level),) = await connection.fetch(
                    "SELECT pg_backend_pid(), current_setting('default_transaction_isolation')"
                )
                # A pooler such as PgBouncer gives out a process id of its own, and may lose prepared statements.
                self._is_direct, self._is_read_committed = connection.get_server_pid() == pid, level.startswith("read")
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
        self._own = await self._pool(3, _BaseConnection, prepare=prepare, **settings)
        self._handlers = await self._pool(self._connections, _HandlerConnection, prepare=prepare)
        self._pools += [self._own, self._handlers]
        check_schema(address(self._url), version, len(scripts))

    async def close(self) -> None:
        for pool in self._pools:
            with suppress(TimeoutError, asyncpg.InterfaceError):
                await asyncio.wait_for(pool.close(), 2)  # If it is cut short, it terminates the connections.

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        async with self._own_statements() as statements:
            return await statements.fetch(name, *args)

    async def server_settings(self) -> ServerSettings:
        return ServerSettings(*(await self.fetch("read_settings"))[0])

    async def run_script(self, script: str) -> None:
        async with self._connection(self._own) as connection:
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
        async with self._connection(self._handlers) as connection:
            with self._faults():
                await connection.execute(begin + begin_script(busy), timeout=STATEMENT_TIMEOUT)
                if exclusive:
                    await connection.execute(f"SET LOCAL lock_timeout = 0; {statement('postgres', 'lock_schema')}")
            transaction, began = PostgresTransaction(connection), time.monotonic()
            try:
                yield transaction
            except Exception:
                await self._roll_back(connection, began)
                raise
            if not transaction.committed:
                await self._roll_back(connection, began)

    def serial(self) -> AbstractAsyncContextManager[PostgresStatements]:
        return self._own_statements(statement("postgres", "begin_serial"))

    @asynccontextmanager
    async def _own_statements(self, begin: str | None = None) -> AsyncIterator[PostgresStatements]:
        """With `begin`, they are in a transaction that commits when the block ends."""
        if not (begin or self._is_direct or self._is_read_committed):
            # A pooler does not pass on a connection's default level.
            begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
        async with self._connection(self._own) as connection:
            with self._faults():
                if begin is None:
                    yield PostgresStatements(connection)
                    return
                await connection.execute(begin, timeout=STATEMENT_TIMEOUT)
                try:
                    yield PostgresStatements(connection)
                except asyncpg.PostgresError:
                    await connection.execute("ROLLBACK", timeout=STATEMENT_TIMEOUT)
                    raise
                await connection.execute("COMMIT", timeout=STATEMENT_TIMEOUT)

    async def _roll_back(self, connection: Any, began: float) -> None:
        """If the rollback works, the handler caused whatever went wrong. If it fails, the database did."""
        try:
            with self._faults():
                try:
                    await connection.execute(f"ROLLBACK; {RESET}", timeout=STATEMENT_TIMEOUT)
                except asyncpg.InterfaceError as error:
                    if "another operation is in progress" not in str(error):
                        raise
                    connection.terminate()  # A task that the handler left behind is still using it.
        except Unavailable as error:
            raise lost(began, error) from None

    @asynccontextmanager
    async def _connection(self, pool: "asyncpg.Pool[asyncpg.Record]") -> AsyncIterator[Any]:
        with self._faults():
            connection = await pool.acquire()
        try:
            yield connection
        except BaseException as error:
            if isinstance(error, Unavailable | Stale) or not isinstance(error, Exception):
                with suppress(asyncpg.InterfaceError):
                    connection.terminate()  # It may be frozen, or in mid-transaction.
            raise
        finally:
            await pool.release(connection)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except asyncpg.ClientConfigurationError as error:
            raise ConfigurationError(f"The database URL is not usable: {describe(error, named=False)}.") from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if (getattr(error, "sqlstate", None) or "").startswith(_DATA_FAULTS):
                raise
            raise Unavailable(
                f"The database at {address(self._url)} cannot be used: {describe(error)}. "
                "Check that it is running, and that the URL and its user's rights are right."
            ) from None
