"""Which store and transport the settings call for. Each is imported only when it is chosen."""

from pathlib import Path
from typing import TYPE_CHECKING

from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.logs import get_logger
from sagaflow.process.environment import CONCURRENCY, CONNECTIONS, Environment
from sagaflow.settings import DEFAULT_FILE, Settings
from sagaflow.store.database import Database
from sagaflow.store.sqlite.database import Sqlite, is_running
from sagaflow.transport.contract import Transport
from sagaflow.transport.local import Local
from sagaflow.transport.topology import Topology

if TYPE_CHECKING:
    from sagaflow.store.service.adapter import Adapter


def connect(
    settings: Settings,
    *,
    may_embed: bool = False,
    concurrency: int = CONCURRENCY,
    connections: int = CONNECTIONS,
    service: "Adapter | None" = None,
) -> Environment:
    """For a process that runs an app. It checks the settings, and opens nothing yet.

    `service` is for a process that needs no other database than this one.
    """
    database: Database
    transport: Transport
    file = None if service else settings.sqlite_file()
    if file and (settings.broker_url or not may_embed):
        raise ConfigurationError(
            f"The database is the SQLite file {file}, which cannot serve separate processes or a broker: each "
            "worker could have its own inbox, and a repeated command would take effect twice. "
            "Use PostgreSQL, or run everything with `sagaflow dev` and no broker URL."
        )
    if may_embed and (file := file or _default_file(settings)):
        get_logger().info("running embedded", file=str(file))
        database = Sqlite(file)
        transport = Local(database)
    else:
        transport = _rabbitmq(settings, "sagaflow")
        database = service.database(connections) if service else _postgres(settings, connections)
    return Environment(
        namespace=settings.namespace,
        transport=transport,
        database=database,
        concurrency=concurrency,
        connections=connections,
        retention=settings.retention_seconds(),
        service_url=service.url if service else None,
        migrate=file is not None or settings.may_migrate(),
    )


def transport_for_client(settings: Settings) -> Transport:
    file = None if settings.broker_url else settings.sqlite_file()
    # A file that is merely lying about must not swallow the starts of a service whose URL was forgotten.
    if (default := _default_file(settings)) and is_running(default):
        file = default
    return Local(Sqlite(file), visitor=True) if file else _rabbitmq(settings, "sagaflow client")


def database_for_reading(settings: Settings) -> Database:
    file = settings.sqlite_file()
    if (default := _default_file(settings)) and default.exists():
        file = default
    return Sqlite(file) if file else _postgres(settings, CONNECTIONS, for_reading=True)


def _default_file(settings: Settings) -> Path | None:
    return None if settings.broker_url or settings.database_url else DEFAULT_FILE


def _rabbitmq(settings: Settings, name: str) -> Transport:
    urls = settings.brokers()
    from sagaflow.transport.rabbitmq.broker import RabbitMQ

    return RabbitMQ(urls, Topology(settings.namespace).dead, name)


def _postgres(settings: Settings, connections: int, *, for_reading: bool = False) -> Database:
    url = settings.database()
    from sagaflow.store.postgres.database import Postgres

    return Postgres(url, connections=connections, for_reading=for_reading)
