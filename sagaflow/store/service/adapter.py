"""What `django()` and `sqlalchemy()` have in common."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

from sagaflow.core.definition.participant import Isolation
from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.settings import Settings
from sagaflow.store import faults
from sagaflow.store.database import Database
from sagaflow.store.postgres.database import Postgres
from sagaflow.store.postgres.schema import upgrade_script
from sagaflow.store.postgres.watchdog import Watchdog
from sagaflow.store.service import tables
from sagaflow.store.service.database import PortableDatabase
from sagaflow.store.service.tables import Tables, Vendor
from sagaflow.store.service.transaction import ServiceTransaction
from sagaflow.store.sql.statements import Row, statement

T = TypeVar("T")


class Adapter(ABC):
    is_async: bool
    name: str
    """How messages refer to the database."""
    errors: tuple[type[Exception], ...]
    """What the library raises for a statement or a connection that has failed."""

    def __init__(self) -> None:
        self._snapshots: tuple[bool, bool] | None = None
        """As `Guard.snapshots` gives it. It is read when a worker first uses the adapter, at its start."""
        self._watchdog = Watchdog(self._ask)

    @property
    @abstractmethod
    def vendor(self) -> Vendor: ...

    @property
    @abstractmethod
    def url(self) -> str:
        """Equal for two adapters that are on the same database in the same way."""

    @abstractmethod
    def _new_transaction(self) -> ServiceTransaction: ...

    @abstractmethod
    async def run(self, work: Callable[[Tables], T]) -> T:
        """Do sagaflow's own work in a transaction, on a connection that no handler can be using."""

    @abstractmethod
    async def _ask(self, query: str) -> Sequence[Row]:
        """For the `Watchdog`."""

    @abstractmethod
    async def close(self) -> None:
        """Close the connections that sagaflow has opened and is not using. The adapter can still be used afterwards."""

    def database(self, connections: int) -> Database:
        """For a worker's own statements. It is not open yet."""
        if self.vendor == "postgresql":
            return Postgres(Settings.load(database_url=self.url).database(), connections=connections)
        return cast(Database, PortableDatabase(self))

    async def is_on(self, database: Database) -> bool:
        """Whether it leads to this PostgreSQL database."""
        if self.vendor != "postgresql" or not isinstance(database, Postgres):
            return False
        try:
            theirs = await self.run(_identity)
        except self.errors as error:
            raise faults.unavailable(self.name, faults.describe_cause(error)) from None
        finally:
            await self.close()
        return bool(theirs == (await database.fetch("identify"))[0][0])

    def takes_snapshot(self, isolation: Isolation | None) -> bool:
        by_default, at_high_levels = self._snapshots or (False, False)
        return at_high_levels and isolation != "read_committed" if isolation else by_default

    async def check(self, database: Database) -> None:
        """Raise unless a handler's transaction can begin, and leads to the same inbox as this database does."""
        if isinstance(database, Postgres) and not await self.is_on(database):
            raise ConfigurationError(
                f"{self.name} is not the worker's database, where its inbox is. Set SAGAFLOW_DATABASE_URL, or a "
                "test's database_url, to the PostgreSQL database that its connections lead to."
            )
        async with self.transaction() as transaction:
            self._snapshots = await transaction.run(transaction.guard.snapshots)

    @asynccontextmanager
    async def transaction(
        self, *, isolation: Isolation | None = None, busy: Sequence[int] = ()
    ) -> AsyncIterator[ServiceTransaction]:
        transaction, is_cancelled = self._new_transaction(), False
        watch = transaction.watch
        with self._watchdog.watching(watch):
            try:
                try:
                    await transaction.run(lambda: transaction.begin(isolation, busy))
                except Exception as error:  # Each driver has errors of its own for a server that is down.
                    watch.problem = watch.problem or faults.why_not_begun(error)
                    raise
                yield transaction
            except BaseException as error:
                is_cancelled = not isinstance(error, Exception)
                raise
            finally:
                is_lost = await transaction.close()
                if not (transaction.committed or is_cancelled):
                    if watch.problem:
                        raise faults.unavailable(self.name, watch.problem) from None
                    if is_lost:
                        raise watch.lost(self.name) from None


def _identity(found: Tables) -> str | None:
    has_schema = found.sql(statement("postgres", "find_schema"))[0][0]
    return found.sql(statement("postgres", "identify"))[0][0] if has_schema else None


def migrate(found: Tables) -> None:
    """Create or upgrade sagaflow's tables, for a service's own migrations."""
    if found.vendor != "postgresql":
        return tables.create(found)
    found.script(statement("postgres", "lock_schema"))
    has_schema = found.sql(statement("postgres", "find_schema"))[0][0]
    version = found.sql(statement("postgres", "read_schema_version"))[0][0] if has_schema else 0
    if script := upgrade_script(version):
        found.script(script)


def cut(driver: Any) -> None:
    """Close a PostgreSQL driver's connection from any thread, so that it reports it as lost."""
    with suppress(Exception):  # It may have just been closed.
        if hasattr(driver, "terminate"):
            driver.terminate()
        else:  # Closing a socket would not wake the thread that is waiting on it.
            with socket.socket(fileno=os.dup(driver.fileno())) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)
