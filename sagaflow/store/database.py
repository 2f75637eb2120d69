"""What the store needs of a database. Each dialect keeps its statements in sql/<dialect>/<name>.sql."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib.resources import files
from typing import Any, Protocol, TypeAlias

from sagaflow.core.protocol.errors import ConfigurationError, Unavailable

IDLE_TIMEOUT = 60
"""As in begin_handler.sql."""

Row: TypeAlias = Sequence[Any]


class Session(Protocol):
    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        """Run a named query."""

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> set[str]:
        """Compare-and-set these rows in one atomic step, and return the keys of those that won."""


class Transaction(Session, Protocol):
    committed: bool

    @property
    def connection(self) -> Any:
        """What a handler gets as `ctx.tx`."""

    def check(self) -> None:
        """Raise `Escaped` if the handler has ended the transaction."""

    async def commit(self) -> None: ...

    def closing(self) -> Session:
        """For the write of a handler's one inbox record. If that wins, it may commit too."""


class Database(Session, Protocol):
    """Methods raise `Unavailable` when the fault is the database's, and anything else when it is the data's."""

    async def open(self, *, migrate: bool = True) -> None: ...

    async def close(self) -> None: ...

    def transaction(self, *, exclusive: bool = False) -> AbstractAsyncContextManager[Transaction]:
        """It rolls back unless committed. Exclusive transactions, which set up tables, run one at a time."""

    def serial(self) -> AbstractAsyncContextManager[Session]:
        """A transaction for the lock table. They run one at a time, and each commits when its block ends."""


class Savepoint:
    """What `ctx.tx.transaction()` returns, with the methods of asyncpg's own transactions."""

    def __init__(self, execute: Callable[[str], Awaitable[object]], **options: object) -> None:
        if given := [name for name, value in options.items() if value]:
            raise ValueError(
                f"ctx.tx.transaction() is a savepoint in a transaction that has begun, so it cannot take {given[0]}=. "
                "Use row locks or conditional updates."
            )
        self._execute = execute

    async def start(self) -> None:
        await self._execute("SAVEPOINT handler")

    async def commit(self) -> None:
        await self._execute("RELEASE SAVEPOINT handler")

    async def rollback(self) -> None:
        await self._execute("ROLLBACK TO SAVEPOINT handler; RELEASE SAVEPOINT handler")

    __aenter__ = start

    async def __aexit__(self, kind: object, *_: object) -> None:
        await (self.rollback() if kind else self.commit())


class Escaped(Exception):
    def __init__(self) -> None:
        super().__init__(
            "the handler committed or rolled back ctx.tx itself, so what it wrote afterwards may stand. "
            "Let sagaflow end the transaction, and use `async with ctx.tx.transaction()` for a savepoint"
        )


class Stale(Exception):
    """A long transaction was lost. That counts against the handler, but it may have been committing."""


def lost(began: float, outage: Unavailable) -> Exception:
    """Whose fault it is that a handler's connection has gone. `began` is by the monotonic clock."""
    if time.monotonic() - began < IDLE_TIMEOUT:
        return outage
    return Stale(f"the transaction was lost, probably because it was idle for {IDLE_TIMEOUT} s")


@cache
def statement(dialect: str, name: str) -> str:
    return files("sagaflow.store").joinpath("sql", dialect, f"{name}.sql").read_text("utf-8")


@cache
def migrations(dialect: str) -> list[str]:
    """The scripts in order. A schema's version is the number of them that it has been through."""
    folder = files("sagaflow.store").joinpath("sql", dialect, "migrations")
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]


def check_schema(where: str, version: int, known: int) -> None:
    if version < known:
        raise ConfigurationError(
            f"The database at {where} has {'old' if version else 'no'} sagaflow tables. "
            "Check that this is the right database, and run `sagaflow migrate` or start the orchestrator on it."
        )
    if version > known:
        raise ConfigurationError(
            f"The database at {where} has schema version {version}, and this release of "
            f"sagaflow knows only {known}. Upgrade sagaflow."
        )
