"""What a worker does for each participant before it takes any command."""

import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any

from sagaflow.core.definition.participant import Participant
from sagaflow.core.protocol.errors import ConfigurationError, Unavailable
from sagaflow.store.database import Database


async def set_up(participant: Participant, database: Database) -> None:
    if participant.setup:
        async with database.transaction(exclusive=True) as transaction:
            await participant.setup(transaction.connection)
            await transaction.commit()


async def check_sessions(participant: Participant, database: Database, namespace: str) -> None:
    """The worker keeps claims and retries through its own connections, so both must lead to one inbox."""
    if participant.db is None:
        return
    async with participant.db.transaction() as transaction:
        try:
            is_same = await transaction.inbox(namespace).identity() == await database.inbox(namespace).identity()
        except Unavailable:
            raise
        except Exception:  # One of them has no such table.
            is_same = False
    if not is_same:
        raise ConfigurationError(
            f'The SQLAlchemy sessions of participant "{participant.name}" are not on the worker\'s database, where its '
            "inbox is. Set SAGAFLOW_DATABASE_URL, or a test's database_url, to the PostgreSQL database of their engine."
        )


@asynccontextmanager
async def live(participant: Participant) -> AsyncIterator[Any]:
    """Enter a lifespan, which may be async or plain, and a context manager or a bare generator."""
    lifespan: Any = participant.lifespan
    if lifespan is None:
        yield None
        return
    if inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    elif inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    manager = lifespan()
    if isinstance(manager, AbstractAsyncContextManager):
        async with manager as state:
            yield state
    else:
        with manager as state:
            yield state
