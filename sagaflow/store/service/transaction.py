"""A handler's transaction on a connection of the service's own library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

from sagaflow.core.definition.participant import Isolation
from sagaflow.store.inbox import Records
from sagaflow.store.postgres.watchdog import Watch
from sagaflow.store.service.guards import Guard
from sagaflow.store.service.inbox import PortableInbox
from sagaflow.store.service.tables import Tables
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.statements import Row

T = TypeVar("T")

_FUNCTIONS = {
    "read_records": "text text[]",
    "write_records": "text text[] text[] int[] float8[] text[] float8[] float8[] float8[] text[] float8[]",
    "is_fenced": "text text float8",
}
"""The types of their arguments."""


class ServiceTransaction(ABC):
    """The methods that are not async block, so they are called through `run`."""

    connection: Any
    tables: Tables
    guard: Guard
    """These three are set once it has begun."""
    executor: Executor | None = None

    def __init__(self) -> None:
        self.committed = False
        self.watch = Watch()
        self._has_handler_ended = False

    @abstractmethod
    async def run(self, work: Callable[[], T]) -> T: ...

    @abstractmethod
    def begin(self, isolation: Isolation | None, busy: Sequence[int]) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Send what the library is holding back of the handler's writes."""

    @abstractmethod
    def check(self) -> None:
        """Raise `Escaped` if the handler is known to have ended the transaction. It does not block."""

    @abstractmethod
    def finish(self) -> None:
        """Commit, and set `committed`."""

    @abstractmethod
    async def close(self) -> bool:
        """Roll back unless it has committed, and give up the connection. Return whether that had been lost."""

    async def _after_handler(self, work: Callable[[Tables], T]) -> T:
        def run() -> T:
            if not self._has_handler_ended:
                self._has_handler_ended = True
                self.flush()
                self.guard.end_handler()
            return work(self.tables)

        return await self.run(run)

    async def commit(self) -> None:
        await self._after_handler(lambda _: self.finish())

    def inbox(self, namespace: str, *, may_commit: bool = False) -> Records:
        if self.tables.vendor == "postgresql":
            return SqlInboxStore(self, namespace)
        return PortableInbox(self._after_handler, namespace, read_lock="share")

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        """On PostgreSQL, each of the inbox's statements that a transaction needs is also a function of that name."""
        return await self._after_handler(lambda tables: tables.call(name, _FUNCTIONS[name].split(), args))

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        return await self.fetch(name, namespace, *map(list, zip(*rows, strict=True)))
