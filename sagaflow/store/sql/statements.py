"""Running the statements that a backend keeps in its `sql` folder, one in each file."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib.resources import files
from typing import Any, Protocol, TypeAlias

Row: TypeAlias = Sequence[Any]


class Statements(Protocol):
    """A database or an open transaction. `name` is that of a file, without ".sql", or of several with "+" between."""

    async def fetch(self, name: str, *args: Any) -> Sequence[Row]: ...

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> Sequence[Row]:
        """Write all these rows in one atomic step, and return what the statement returns for them."""


class SerialStatements(Statements, Protocol):
    joins_writes: bool
    """Whether it has with_records.sql, which spares a transaction's round trips."""

    async def search(self, name: str, *args: Any) -> Sequence[Row]:
        """Like `fetch`, for a query whose best plan depends on its arguments."""
        return await self.fetch(name, *args)

    def serial(self) -> AbstractAsyncContextManager[Statements]:
        """A transaction for the lock table. They run one at a time, and each commits when its block ends."""


@cache
def statement(backend: str, name: str) -> str:
    folder = files(f"sagaflow.store.{backend}").joinpath("sql")
    return "".join(folder.joinpath(f"{part}.sql").read_text("utf-8") for part in name.split("+"))
