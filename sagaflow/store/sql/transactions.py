"""What the transactions of handlers have in common on every database."""

from collections.abc import Awaitable, Callable, Sequence

from sagaflow.core.definition.participant import Isolation
from sagaflow.store.sql.statements import statement

IDLE_TIMEOUT = 60
"""PostgreSQL ends a handler's transaction that is idle for this long. begin_handler.sql sets the same limit."""


class Savepoint:
    """What `ctx.tx.transaction()` returns, with the methods of asyncpg's own transactions."""

    def __init__(self, execute: Callable[[str], Awaitable[object]], **options: object) -> None:
        if given := [name for name, value in options.items() if value]:
            raise ValueError(
                f"ctx.tx.transaction() is a savepoint in a transaction that has begun, so it cannot take {given[0]}=. "
                "To choose the level, give isolation= where the handler is registered."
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


def level_name(isolation: Isolation) -> str:
    return isolation.replace("_", " ").upper()


def begin_script(mark: int, busy: Sequence[int]) -> str:
    """What follows BEGIN in a handler's transaction on PostgreSQL."""
    marks = statement("postgres", "mark_busy").format(", ".join(map(str, busy))) if busy else ""
    return statement("postgres", "begin_handler").format(mark) + marks
