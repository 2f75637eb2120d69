"""The contract of a database backend."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from sagaflow.core.definition.participant import Isolation
from sagaflow.store.admin import AdminStore
from sagaflow.store.eras import EraStore
from sagaflow.store.inbox import InboxStore, Records
from sagaflow.store.outbox import OutboxStore
from sagaflow.store.runs import RunStore


class ServerSettings(NamedTuple):
    """What `sagaflow doctor` checks on a database server."""

    version: str
    version_number: int
    fsync: str
    synchronous_commit: str
    encoding: str
    is_standby: bool
    clock: float


class Transaction(Protocol):
    """The transaction of a handler, which also holds the handler's inbox records."""

    committed: bool
    executor: Executor | None
    """The thread on which a plain handler must run, if its connection belongs to one."""

    @property
    def connection(self) -> Any:
        """What the handler gets as `ctx.tx`."""

    def inbox(self, namespace: str, *, may_commit: bool = False) -> Records:
        """The inbox, inside this transaction.

        Use it once the handler has ended. Its first operation may run the handler's deferred checks, and raises
        `ReadOnly` if the handler has made the transaction read-only and written nothing.

        With `may_commit`, the caller writes one record at a time, and a write that wins may also commit.
        """

    def check(self) -> None:
        """Raise `Escaped` if the handler has ended the transaction."""

    async def commit(self) -> None: ...


class Database(Protocol):
    """Operations raise `Unavailable` when the database is at fault, and anything else when the data is."""

    async def open(self, *, migrate: bool = True) -> None: ...

    async def close(self) -> None: ...

    def runs(self, namespace: str) -> RunStore: ...

    def inbox(self, namespace: str) -> InboxStore: ...

    def outbox(self, namespace: str) -> OutboxStore: ...

    def admin(self, namespace: str) -> AdminStore: ...

    def eras(self, namespace: str) -> EraStore | None:
        """None if the database has no server."""

    def transaction(
        self, *, exclusive: bool = False, isolation: Isolation | None = None, busy: Sequence[int] = ()
    ) -> AbstractAsyncContextManager[Transaction]:
        """It rolls back unless it is committed. Exclusive transactions, which set up tables, run one at a time.

        `busy` is for a transaction that takes a snapshot: `InboxStore.is_busy` is true of these numbers while it lasts.
        """

    def takes_snapshot(self, isolation: Isolation | None) -> bool:
        """Whether a transaction at this level cannot write a row that has changed since it began."""

    async def server_settings(self) -> ServerSettings | None:
        """None if the database has no server."""


class Escaped(Exception):
    """A handler ended its own transaction."""

    def __init__(self) -> None:
        super().__init__(
            "the handler committed or rolled back ctx.tx itself, so what it wrote afterwards may stand. "
            "Let sagaflow end the transaction, and use `async with ctx.tx.transaction()` for a savepoint"
        )


class ReadOnly(Exception):
    """A handler made its transaction read-only and wrote nothing, so its record must be written elsewhere."""

    SQLSTATE = "SF001"


class Stale(Exception):
    """A long transaction was lost. That counts as the handler's error, but the transaction may have committed."""
