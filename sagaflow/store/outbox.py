"""Starts that are written in the caller's own transaction, and wait in that database to be published."""

import inspect
import sys
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from sagaflow.core.protocol.errors import ConfigurationError, InvalidInput
from sagaflow.store.database import Session
from sagaflow.store.sqlite_queries import Queries

TAKEN_FOR = 10.0
"""If a relay dies with starts in hand, another takes them after this long."""


def insert(tx: Any, namespace: str, saga: str, body: str) -> Coroutine[Any, Any, None] | None:
    """Add a row through whichever kind of connection the caller has. An async one's result is to be awaited."""
    with explained():
        result = _execute(tx, namespace, saga, body)
    return cast("Coroutine[Any, Any, None]", result) if inspect.isawaitable(result) else None


def _execute(tx: Any, namespace: str, saga: str, body: str) -> Any:
    values = (namespace, saga, body)
    table = "sagaflow_outbox" if isinstance(tx, Queries) else "sagaflow.outbox"
    query = f"INSERT INTO {table} (namespace, saga, body) VALUES ({{}}, {{}}, {{}})"
    if hasattr(tx, "fetchval") and hasattr(tx, "transaction"):  # asyncpg, or ctx.tx
        if hasattr(tx, "is_in_transaction") and not tx.is_in_transaction():
            raise InvalidInput("tx= is not in a transaction. Call start inside `async with connection.transaction():`.")
        result = tx.execute(query.format("$1", "$2", "$3"), *values)
    elif "sqlalchemy" in sys.modules and hasattr(tx, "begin_nested"):
        statement = sys.modules["sqlalchemy"].text(query.format(":namespace", ":saga", ":body"))
        result = tx.execute(statement, {"namespace": namespace, "saga": saga, "body": body})
    elif hasattr(tx, "cursor") and hasattr(tx, "commit") and not inspect.iscoroutinefunction(tx.commit):
        with tx.cursor() as cursor:  # psycopg, or Django
            result = cursor.execute(query.format("%s", "%s", "%s"), values)
    else:
        raise InvalidInput(
            f"tx= is a {type(tx).__name__}. Give an asyncpg, psycopg or Django connection, "
            "or a SQLAlchemy session or connection."
        )
    return result


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if '"sagaflow.outbox" does not exist' in str(error):
            raise ConfigurationError(
                "The transaction's database has no sagaflow tables. Run `sagaflow migrate` on it."
            ) from None
        raise


class OutboxStore:
    def __init__(self, session: Session, namespace: str) -> None:
        self._session = session
        self._namespace = namespace

    async def take(self, sagas: Sequence[str] | None, now: float, limit: int) -> list[tuple[int, str]]:
        """The id and body of starts of these sagas, or of any, that no other relay has in hand."""
        names = None if sagas is None else list(sagas)
        rows = await self._session.fetch("take_outbox", self._namespace, names, now, now + TAKEN_FOR, limit)
        return sorted((id, body) for id, body in rows)

    async def remove(self, ids: list[int]) -> None:
        await self._session.fetch("delete_outbox", ids)
