"""PostgreSQL through asyncpg."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import asyncpg

from sagaflow.core.protocol.errors import ConfigurationError, Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.settings import address
from sagaflow.store.database import ServerSettings, Stale
from sagaflow.store.postgres import schema
from sagaflow.store.postgres.transaction import STATEMENT_TIMEOUT, PostgresTransaction
from sagaflow.store.sql.schema import check_schema, migrations
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.stores import SqlStores
from sagaflow.store.sql.transactions import Savepoint, lost

if TYPE_CHECKING:
    _BaseConnection = asyncpg.Connection[asyncpg.Record]
else:
    _BaseConnection = asyncpg.Connection

CONNECT_TIMEOUT = 10
_PLAN_ONCE = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}
"""Planning costs more than these queries do. A plan that is made while a table is empty must still use its index."""
_DATA_FAULTS = ("22", "23", "54", "P0")


class _HandlerConnection(_BaseConnection):
    def transaction(self, **options: Any) -> Any:
        """A savepoint. asyncpg's own method refuses to nest inside a transaction that it did not begin."""
        return Savepoint(self.execute, **options)


class Postgres(SqlStores):
    """Handlers have a pool of their own, so that they cannot starve the writes that keep leases alive."""

    _own: "asyncpg.Pool[asyncpg.Record]"
    _handlers: "asyncpg.Pool[asyncpg.Record]"

    def __init__(self, url: str, *, connections: int = 16, prepare: bool = True) -> None:
        """Without `prepare`, each query is planned for its own arguments, as searches need."""
        self._url = url
        self._connections = connections
        self._prepare = prepare
        self._pools: list[asyncpg.Pool[asyncpg.Record]] = []

    def _pool(self, size: int, kind: Any, *, prepare: bool, **settings: str) -> "asyncpg.Pool[asyncpg.Record]":
        async def no_reset(_connection: object) -> None:
            """commit_handler.sql resets the session, which saves a round trip."""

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
                # A pooler such as PgBouncer gives out a process id of its own, and may lose prepared statements.
                is_direct = connection.get_server_pid() == await connection.fetchval("SELECT pg_backend_pid()")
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
        prepare = self._prepare and is_direct
        self._own = await self._pool(3, _BaseConnection, prepare=prepare, **(_PLAN_ONCE if prepare else {}))
        self._handlers = await self._pool(self._connections, _HandlerConnection, prepare=prepare)
        self._pools += [self._own, self._handlers]
        check_schema(address(self._url), version, len(scripts))

    async def close(self) -> None:
        for pool in self._pools:
            with suppress(TimeoutError, asyncpg.InterfaceError):
                await asyncio.wait_for(pool.close(), 2)  # If it is cut short, it terminates the connections.

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        async with self._connection(self._own) as connection:
            with self._faults():
                return await PostgresTransaction(connection).fetch(name, *args)

    async def server_settings(self) -> ServerSettings:
        return ServerSettings(*(await self.fetch("read_settings"))[0])

    async def run_script(self, script: str) -> None:
        async with self._connection(self._own) as connection:
            with self._faults():
                await connection.execute(script)

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        async with self._connection(self._own) as connection:
            with self._faults():
                return await PostgresTransaction(connection).write(name, namespace, rows)

    @asynccontextmanager
    async def transaction(self, *, exclusive: bool = False) -> AsyncIterator[PostgresTransaction]:
        async with self._connection(self._handlers) as connection:
            with self._faults():
                await connection.execute(statement("postgres", "begin_handler"), timeout=STATEMENT_TIMEOUT)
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

    @asynccontextmanager
    async def serial(self) -> AsyncIterator[PostgresTransaction]:
        async with self._connection(self._own) as connection:
            with self._faults():
                await connection.execute(statement("postgres", "begin_serial"), timeout=STATEMENT_TIMEOUT)
                try:
                    yield PostgresTransaction(connection)
                except asyncpg.PostgresError:
                    await connection.execute("ROLLBACK", timeout=STATEMENT_TIMEOUT)
                    raise
                await connection.execute("COMMIT", timeout=STATEMENT_TIMEOUT)

    async def _roll_back(self, connection: Any, began: float) -> None:
        """If the rollback works, the handler caused whatever went wrong. If it fails, the database did."""
        try:
            with self._faults():
                await connection.execute("ROLLBACK", timeout=STATEMENT_TIMEOUT)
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
