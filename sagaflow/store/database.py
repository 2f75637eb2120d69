"""What the store needs of a database. Each dialect keeps its statements in sql/<dialect>/<name>.sql."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.store.sql.statements import Session

IDLE_TIMEOUT = 60
"""As in begin_handler.sql."""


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
