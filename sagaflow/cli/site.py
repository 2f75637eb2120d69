"""The one place where commands reach the servers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagaflow.runtime.client import Client
    from sagaflow.runtime.environment import Environment
    from sagaflow.settings import Settings
    from sagaflow.store.runs import RunStore


@dataclass(frozen=True, repr=False)
class Site:
    """A deployment, as the command line's options name it. What they leave out comes from SAGAFLOW_*."""

    broker_url: str | None = None
    database_url: str | None = None
    namespace: str | None = None

    @cached_property
    def settings(self) -> "Settings":
        from sagaflow.settings import Settings

        return Settings.load(self.broker_url, self.database_url, self.namespace)

    def environment(self, **limits: int) -> "Environment":
        from sagaflow.runtime.backends import connect

        return connect(self.settings, may_embed=False, **limits)

    @asynccontextmanager
    async def store(self) -> AsyncIterator["RunStore"]:
        """For reading. It changes no schema, so a user who may only read can use it."""
        from sagaflow.store.postgres import Postgres
        from sagaflow.store.runs import RunStore

        database = Postgres(self.settings.database())
        try:
            await database.open(migrate=False)
            yield RunStore(database, self.settings.namespace)
        finally:
            await database.close()

    def client(self) -> "Client":
        from sagaflow.runtime.client import Client

        return Client(self.settings.broker_url, namespace=self.settings.namespace)

    def variables(self) -> dict[str, str]:
        """For a child process. In its arguments, the passwords would show in `ps`."""
        return {f"SAGAFLOW_{name.upper()}": value for name, value in self.settings.model_dump().items()}
