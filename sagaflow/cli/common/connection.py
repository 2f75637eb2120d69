"""The one place where commands reach the servers."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagaflow.client.client import Client
    from sagaflow.ops.console import Console
    from sagaflow.process.environment import Environment
    from sagaflow.settings import Settings
    from sagaflow.store.database import Database
    from sagaflow.store.runs import RunStore
    from sagaflow.store.service.adapter import Adapter


@dataclass(frozen=True, repr=False)
class ConnectionOptions:
    """A deployment, as the command line's options name it. What they leave out comes from SAGAFLOW_*."""

    broker_url: str | None = None
    database_url: str | None = None
    namespace: str | None = None

    @cached_property
    def settings(self) -> "Settings":
        from sagaflow.cli.common.app_loader import set_up_django
        from sagaflow.settings import Settings

        set_up_django()
        return Settings.load(self.broker_url, self.database_url, self.namespace)

    def environment(self, *, may_embed: bool, service: "Adapter | None" = None, **limits: int) -> "Environment":
        from sagaflow.core.protocol.errors import ConfigurationError
        from sagaflow.process.backends import connect

        settings = self.settings
        if may_embed and not settings.sqlite_file() and bool(settings.broker_url) != bool(settings.database_url):
            given, missing = ("broker", "database") if settings.broker_url else ("database", "broker")
            raise ConfigurationError(
                f"A {given} URL is set, but no {missing} URL. Set SAGAFLOW_{missing.upper()}_URL too, to run on "
                "servers, or set neither, to run embedded."
            )
        return connect(settings, may_embed=may_embed, service=service, **limits)

    @asynccontextmanager
    async def database(self) -> AsyncIterator["Database"]:
        """For reading. It changes no schema, so a user who may only read can use it."""
        from sagaflow.process.backends import database_for_reading

        database = database_for_reading(self.settings)
        try:
            await database.open(migrate=False)
            yield database
        finally:
            await database.close()

    @asynccontextmanager
    async def store(self) -> AsyncIterator["RunStore"]:

        async with self.database() as database:
            yield database.runs(self.settings.namespace)

    def console(self) -> AbstractAsyncContextManager["Console"]:
        from sagaflow.ops.console import open_console

        return open_console(self.settings)

    def client(self) -> "Client":
        from sagaflow.client.client import Client
        from sagaflow.core.protocol.errors import Unavailable
        from sagaflow.settings import DEFAULT_FILE
        from sagaflow.store.sqlite.database import is_running

        settings = self.settings
        has_urls = settings.broker_url or settings.database_url
        if not has_urls and DEFAULT_FILE.exists() and not is_running(DEFAULT_FILE):
            raise Unavailable(
                f"Nothing is running {DEFAULT_FILE}, and no broker URL is set. "
                "Start `sagaflow dev` in this folder, or set SAGAFLOW_BROKER_URL."
            )
        return Client(settings.broker_url, database_url=settings.database_url, namespace=settings.namespace)

    def sqlite_url(self) -> str | None:
        """The URL, good in any folder, of the SQLite file that the options name."""
        file = self.settings.sqlite_file() if self.database_url else None
        return f"sqlite:///{file.resolve().as_posix()}" if file else None

    def variables(self) -> dict[str, str]:
        """The options, for a child process. In its arguments, the passwords would show in `ps`."""
        return {f"SAGAFLOW_{name.upper()}": value for name, value in asdict(self).items() if value}
