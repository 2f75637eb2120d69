"""Writing a start to the outbox through the caller's own connection, inside the caller's transaction."""

import inspect
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, cast

from sagaflow.core.protocol.errors import ConfigurationError, InvalidInput
from sagaflow.store.sqlite.queries import Queries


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
