"""MySQL, MariaDB or a service's SQLite, as the database of a worker or a relay."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.store import faults
from sagaflow.store.service import marks, tables
from sagaflow.store.service.admin import PortableAdmin
from sagaflow.store.service.inbox import PortableInbox
from sagaflow.store.service.outbox import PortableOutbox
from sagaflow.store.service.tables import Tables

T = TypeVar("T")

REPEATS_AFTER_CONFLICT = 5


class Library(Protocol):
    """The part of `Adapter` that is needed here."""

    name: str
    errors: tuple[type[Exception], ...]

    async def run(self, work: Callable[[Tables], T]) -> T: ...

    async def close(self) -> None: ...


class PortableDatabase:
    """It has the part of `Database` that those roles use. It holds no runs, and keeps no eras."""

    def __init__(self, adapter: Library) -> None:
        self._adapter = adapter

    async def open(self, *, migrate: bool = True) -> None:
        if await self._run(_has_tables):
            return
        if not migrate:
            raise ConfigurationError(
                f"{self._adapter.name} has no sagaflow tables. Check that it is the right one, and run its migrations."
            )
        await self._run(tables.create)

    async def close(self) -> None:
        await self._adapter.close()

    async def _run(self, work: Callable[[Tables], T], repeats: int = REPEATS_AFTER_CONFLICT) -> T:
        try:
            return await self._adapter.run(work)
        except self._adapter.errors as error:
            if repeats and faults.is_conflict(error):
                return await self._run(work, repeats - 1)
            if faults.is_bad_data(error):
                raise
            raise faults.unavailable(self._adapter.name, faults.describe_cause(error)) from None

    def inbox(self, namespace: str) -> PortableInbox:
        return PortableInbox(self._run, namespace)

    def outbox(self, namespace: str) -> PortableOutbox:
        return PortableOutbox(self._run, namespace)

    def admin(self, namespace: str) -> PortableAdmin:
        return PortableAdmin(self._run, namespace)

    def eras(self, namespace: str) -> None:
        return None

    def runs(self, namespace: str) -> "_NoRuns":
        return _NoRuns(self)


class _NoRuns:
    def __init__(self, database: PortableDatabase) -> None:
        self._database = database

    async def now(self) -> float:
        return await self._database._run(marks.now)

    async def sample(self, sagas: Sequence[str]) -> list[str]:
        return []

    async def load(self, ids: Sequence[str]) -> dict[str, object]:
        return {}


def _has_tables(found: Tables) -> bool:
    listing = "SHOW TABLES" if found.vendor == "mysql" else "SELECT name FROM sqlite_master"
    return {tables.PREFIX + table for table in tables.COLUMNS} <= {name for (name,) in found.sql(listing)}
