"""An operator's connections: the database, and a way into the broker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sagaflow.process.backends import database_for_reading, transport_for_client
from sagaflow.settings import DEFAULT_FILE, Settings
from sagaflow.store.admin import AdminStore
from sagaflow.store.database import Database
from sagaflow.store.runs import RunStore
from sagaflow.transport.contract import Transport
from sagaflow.transport.topology import Topology


@dataclass
class Console:
    settings: Settings
    database: Database
    transport: Transport

    @property
    def runs(self) -> RunStore:
        return self.database.runs(self.settings.namespace)

    @property
    def admin(self) -> AdminStore:
        return self.database.admin(self.settings.namespace)

    @property
    def topology(self) -> Topology:
        return Topology(self.settings.namespace)


@asynccontextmanager
async def open_console(settings: Settings) -> AsyncIterator[Console]:
    """It changes no schema. The broker is dialled when it is first needed, so runs can be read while it is down."""
    if not (settings.broker_url or settings.database_url) and DEFAULT_FILE.exists():
        settings = settings.model_copy(update={"database_url": f"sqlite:///{DEFAULT_FILE}"})
    database, transport = database_for_reading(settings), transport_for_client(settings)
    try:
        await database.open(migrate=False)
        if settings.sqlite_file():
            await transport.open()
        yield Console(settings, database, transport)
    finally:
        await transport.close()
        await database.close()
