"""`ctx.tx` on SQLite: asyncpg's query methods and `$1` placeholders."""

import re
import sqlite3
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic_core import to_json, to_jsonable_python

from sagaflow.store.sql.transactions import Savepoint

_Run: TypeAlias = Callable[[str, Callable[[sqlite3.Connection], Any]], Awaitable[Any]]
_KEYWORD = re.compile(r"(?:\s|--[^\n]*|/\*.*?\*/)*+(ROLLBACK\s+(?:TRANSACTION\s+)?TO\b|\w*)", re.IGNORECASE | re.DOTALL)


class Record(sqlite3.Row):
    def get(self, name: str, default: Any = None) -> Any:
        return dict(self).get(name, default)

    def values(self) -> Iterator[Any]:
        return iter(self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.keys(), self, strict=True)

    def __repr__(self) -> str:
        return f"<Record {' '.join(f'{name}={value!r}' for name, value in self.items())}>"


class Queries:
    def __init__(self, run: _Run) -> None:
        self._run = run

    async def execute(self, query: str, *args: Any, timeout: float | None = None) -> str:
        """Return a status such as "UPDATE 1". Without arguments, the query may hold several statements."""
        status = ""
        for part in (query,) if args else split(query):
            rows, count = await self._execute(part, args)
            word = _keyword(part)
            status = f"{word} 0" if word == "INSERT" else word
            if word in ("INSERT", "UPDATE", "DELETE", "SELECT"):
                status += f" {len(rows) or max(count, 0)}"
        return status

    async def executemany(self, query: str, args: Iterable[Sequence[Any]], *, timeout: float | None = None) -> None:
        values = [bind(row) for row in args]
        await self._run(_keyword(query), lambda connection: connection.executemany(query, values).close())

    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]:
        return (await self._execute(query, args))[0]

    async def fetchrow(self, query: str, *args: Any, timeout: float | None = None) -> Record | None:
        return next(iter(await self.fetch(query, *args)), None)

    async def fetchval(self, query: str, *args: Any, column: int = 0, timeout: float | None = None) -> Any:
        row = await self.fetchrow(query, *args)
        return None if row is None else row[column]

    def transaction(self, **options: object) -> Savepoint:
        return Savepoint(self.execute, **options)

    async def _execute(self, query: str, args: Sequence[Any]) -> tuple[list[Record], int]:
        def work(connection: sqlite3.Connection) -> tuple[list[Record], int]:
            cursor = connection.execute(query, bind(args))
            return cursor.fetchall(), cursor.rowcount

        result: tuple[list[Record], int] = await self._run(_keyword(query), work)
        return result


def bind(args: Sequence[Any]) -> dict[str, Any]:
    """SQLite takes `$1` for a parameter named "1". Lists become JSON, and dates, decimals and UUIDs text."""
    return {
        str(number): value if value is None or isinstance(value, str | int | float | bytes) else _adapt(value)
        for number, value in enumerate(args, 1)
    }


def _adapt(value: Any) -> Any:
    return to_json(value).decode() if isinstance(value, list | tuple | set | dict) else to_jsonable_python(value)


@lru_cache(256)
def split(script: str) -> tuple[str, ...]:
    statements, pending = [], ""
    for piece in script.split(";"):
        pending += piece + ";"
        if sqlite3.complete_statement(pending):
            statements.append(pending)
            pending = ""
    return tuple(text for text in (*statements, pending) if _keyword(text))


@lru_cache(256)
def _keyword(query: str) -> str:
    words = _KEYWORD.findall(query, 0, 10_000)[0].upper().split()
    return "ROLLBACK TO" if len(words) > 1 else "".join(words)
