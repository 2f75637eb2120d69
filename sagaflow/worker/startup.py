"""What a worker does for each participant before it takes any command."""

import inspect
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, cast

from sagaflow.core.definition.participant import Participant
from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.store.database import Database

if TYPE_CHECKING:
    from sagaflow.store.service.adapter import Adapter


def adapter_of(participant: Participant) -> "Adapter | None":
    return cast("Adapter | None", participant.db)


async def set_up(participant: Participant, database: Database) -> None:
    if participant.setup is None:
        return
    if (adapter := adapter_of(participant)) and not await adapter.is_on(database):
        raise ConfigurationError(
            f'Participant "{participant.name}" has a setup, which needs its db= to be the worker\'s PostgreSQL '
            "database. Make its tables in the service's own migrations."
        )
    async with database.transaction(exclusive=True) as transaction:
        await participant.setup(transaction.connection)
        await transaction.commit()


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
