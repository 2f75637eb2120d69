"""A participant's database, as its SQLAlchemy sessions lead to it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

from sqlalchemy import Engine, exc
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.sqlalchemy import pool
from sagaflow.sqlalchemy.sessions import SessionTransaction, engine_of
from sagaflow.sqlalchemy.tables import CoreTables, vendor_of
from sagaflow.store.service.adapter import Adapter
from sagaflow.store.service.tables import Tables, Vendor
from sagaflow.store.sql.statements import Row

T = TypeVar("T")


def sqlalchemy(sessions: async_sessionmaker[Any] | sessionmaker[Any]) -> "Sessions":
    """For `Participant(db=...)`. Its engine must be for PostgreSQL, MySQL or MariaDB."""
    if not isinstance(sessions, async_sessionmaker | sessionmaker):
        raise DefinitionError(f"sqlalchemy() was given {sessions!r}. Give it a sessionmaker or an async_sessionmaker.")
    return Sessions(sessions)


class Sessions(Adapter):
    name = pool.DATABASE
    errors = (exc.SQLAlchemyError, OSError)

    def __init__(self, make: Callable[..., AsyncSession | Session]) -> None:
        super().__init__()
        self._make = make
        self.is_async = isinstance(make, async_sessionmaker)
        self._threads = ThreadPoolExecutor(3, "sagaflow-sqlalchemy")

    @property
    def _engine(self) -> Engine:
        """A service may bind its sessions only after its participants have been defined."""
        return engine_of(self._make())

    @cached_property
    def _own(self) -> Engine:
        """It has a pool of its own, so that handlers cannot starve the writes that keep their leases alive."""
        engine = self._engine
        return Engine(engine.pool.recreate(), engine.dialect, engine.url, hide_parameters=True)

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self._engine.dialect)

    @property
    def url(self) -> str:
        return self._engine.url.set(drivername=self.vendor).render_as_string(hide_password=False)

    def _new_transaction(self) -> SessionTransaction:
        # Once it is closed, a task that the handler left behind cannot begin another transaction in it.
        return SessionTransaction(self._make(close_resets_only=False))

    async def run(self, work: Callable[[Tables], T]) -> T:
        def transact() -> T:
            with self._own.begin() as link:
                if (tables := CoreTables(link)).vendor == "mysql":
                    tables.sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                    tables.sql("START TRANSACTION")
                return work(tables)

        return await self._blocking(transact)

    async def _blocking(self, work: Callable[[], T]) -> T:
        if self.is_async:
            return await AsyncSession().run_sync(lambda _: work())
        return await asyncio.wrap_future(self._threads.submit(work))

    async def _ask(self, query: str) -> Sequence[Row]:
        return await pool.ask(self._engine, query)

    async def close(self) -> None:
        if "_own" in vars(self):
            await self._blocking(self._own.dispose)
