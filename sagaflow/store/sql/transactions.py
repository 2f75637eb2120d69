"""What the transactions of handlers have in common on every database."""

import time
from collections.abc import Awaitable, Callable

from sagaflow.core.protocol.errors import Unavailable
from sagaflow.store.database import Stale

IDLE_TIMEOUT = 60
"""PostgreSQL ends a handler's transaction that is idle for this long. begin_handler.sql sets the same limit."""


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


def lost(began: float, outage: Unavailable) -> Exception:
    """The error for a handler whose connection has gone. `began` is a time on the monotonic clock."""
    if time.monotonic() - began < IDLE_TIMEOUT:
        return outage
    return Stale(f"the transaction was lost, probably because it was idle for {IDLE_TIMEOUT} s")
