"""The contract of a database backend."""

from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from sagaflow.store.admin import AdminStore
from sagaflow.store.inbox import InboxStore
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

    @property
    def connection(self) -> Any:
        """What the handler gets as `ctx.tx`."""

    def inbox(self, namespace: str, *, may_commit: bool = False) -> InboxStore:
        """The inbox, inside this transaction.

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

    def transaction(self, *, exclusive: bool = False) -> AbstractAsyncContextManager[Transaction]:
        """It rolls back unless it is committed. Exclusive transactions, which set up tables, run one at a time."""

    async def server_settings(self) -> ServerSettings | None:
        """None if the database has no server."""


class Escaped(Exception):
    """A handler ended its own transaction."""

    def __init__(self) -> None:
        super().__init__(
            "the handler committed or rolled back ctx.tx itself, so what it wrote afterwards may stand. "
            "Let sagaflow end the transaction, and use `async with ctx.tx.transaction()` for a savepoint"
        )


class Stale(Exception):
    """A long transaction was lost. That counts as the handler's error, but the transaction may have committed."""
