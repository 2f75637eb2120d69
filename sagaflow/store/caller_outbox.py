"""Writing a start or an action to the outbox through the caller's own connection, inside the caller's transaction."""

import inspect
import re
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from sagaflow.core.protocol import wire
from sagaflow.core.protocol.errors import ConfigurationError, InvalidInput
from sagaflow.core.protocol.messages import Action, Start
from sagaflow.store.sqlite.queries import Queries

_COLUMNS = ("namespace", "saga", "about", "body")
_NOT_MIGRATED = re.compile(
    r'("sagaflow.outbox"|"about" of relation "outbox") does not exist'
    r"|sagaflow_outbox' doesn't exist|no such table: sagaflow_outbox"
)


async def insert(tx: Any, namespace: str, message: Start | Action) -> None:
    """Add a row through whichever kind of connection the caller has."""
    with _explained():
        if inspect.isawaitable(result := _execute(tx, namespace, message)):
            await result


def insert_blocking(tx: Any, namespace: str, message: Start | Action) -> None:
    with _explained():
        if isinstance(result := _execute(tx, namespace, message), Coroutine):
            result.close()
            raise InvalidInput(f"tx= is a {type(tx).__name__}, which is async. Use Client with it.")


def _execute(tx: Any, namespace: str, message: Start | Action) -> Any:
    values = (namespace, message.saga, message.id, wire.encode(message).decode())
    table = "sagaflow.outbox" if _is_postgres(tx) else "sagaflow_outbox"
    query = f"INSERT INTO {table} ({', '.join(_COLUMNS)}) VALUES ({{}})"
    if hasattr(tx, "fetchval") and hasattr(tx, "transaction"):  # asyncpg, or ctx.tx
        if hasattr(tx, "is_in_transaction") and not tx.is_in_transaction():
            raise InvalidInput("tx= is not in a transaction. Use it inside `async with connection.transaction():`.")
        return tx.execute(query.format("$1, $2, $3, $4"), *values)
    if "sqlalchemy" in sys.modules and hasattr(tx, "begin_nested"):
        statement = sys.modules["sqlalchemy"].text(query.format(", ".join(f":{name}" for name in _COLUMNS)))
        return tx.execute(statement, dict(zip(_COLUMNS, values, strict=True)))
    if hasattr(tx, "cursor") and hasattr(tx, "commit") and not inspect.iscoroutinefunction(tx.commit):
        with tx.cursor() as cursor:  # psycopg, or Django
            return cursor.execute(query.format("%s, %s, %s, %s"), values)
    raise InvalidInput(
        f"tx= is a {type(tx).__name__}. Give an asyncpg, psycopg or Django connection, "
        "or a SQLAlchemy session or connection."
    )


def _is_postgres(tx: Any) -> bool:
    if hasattr(tx, "begin_nested"):  # SQLAlchemy
        return bool((tx.get_bind() if hasattr(tx, "get_bind") else tx).dialect.name == "postgresql")
    return not isinstance(tx, Queries) and getattr(tx, "vendor", "postgresql") == "postgresql"  # Django has a vendor.


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _NOT_MIGRATED.search(str(error)):
            raise ConfigurationError(
                "The transaction's database has no sagaflow tables, or old ones. Run `sagaflow migrate` on it, or the "
                "service's own migrations if they make them."
            ) from None
        raise
