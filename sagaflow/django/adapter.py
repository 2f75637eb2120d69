"""A participant's database, as one of Django's."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from sagaflow.core.protocol.errors import ConfigurationError, DefinitionError
from sagaflow.django.tables import OrmTables, vendor_of
from sagaflow.django.transaction import AtomicTransaction
from sagaflow.store import faults
from sagaflow.store.postgres.url import CONNECT_TIMEOUT
from sagaflow.store.service.adapter import Adapter
from sagaflow.store.service.tables import Tables, Vendor
from sagaflow.store.sql.statements import Row

T = TypeVar("T")

_FOR_DJANGO = ("pool", "isolation_level", "server_side_binding", "assume_role", "cursor_factory", "context")
_FOR_PSYCOPG = ("prepare_threshold", "client_encoding")
"""The OPTIONS that say nothing of how to reach the server."""


def django(alias: str = DEFAULT_DB_ALIAS) -> "DjangoDatabase":
    """For `Participant(db=...)`. A transactional handler then runs inside `atomic()` on that database."""
    if not isinstance(alias, str):
        raise DefinitionError(f'django() was given {alias!r}. Give a key of settings.DATABASES, such as "default".')
    return DjangoDatabase(alias)


class DjangoDatabase(Adapter):
    is_async = False
    errors = (Error,)

    def __init__(self, alias: str) -> None:
        super().__init__()
        self.name = f'Django\'s database "{alias}"'
        self._alias = alias
        self._for_handlers: list[ThreadPoolExecutor] = []
        self._for_us: list[ThreadPoolExecutor] = []
        """Both hold threads that are idle. Each thread has a connection of its own."""

    @property
    def _connection(self) -> Any:
        if self._alias not in connections:
            known = ", ".join(connections)
            raise ConfigurationError(f'settings.DATABASES has no "{self._alias}". Give django() one of: {known}.')
        if not connections[self._alias].settings_dict["AUTOCOMMIT"]:
            raise ConfigurationError(
                f"{self.name} has AUTOCOMMIT set to False, so atomic() would commit nothing. Give django() an alias "
                "that leaves it on."
            )
        return connections[self._alias]

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self._connection)

    @property
    def url(self) -> str:
        given = self._connection.settings_dict
        options = {name: value for name, value in given["OPTIONS"].items() if name not in _FOR_DJANGO + _FOR_PSYCOPG}
        if role := given["OPTIONS"].get("assume_role"):
            options["role"] = role
        options |= {name.lower(): given[name] for name in ("HOST", "PORT", "USER", "PASSWORD") if given[name]}
        return f"{self.vendor}:///{quote(str(given['NAME']), safe='')}?{urlencode(options)}"

    def _new_transaction(self) -> AtomicTransaction:
        return AtomicTransaction(self._alias, self._for_handlers)

    async def run(self, work: Callable[[Tables], T]) -> T:
        def transact() -> T:
            connection = self._connection
            try:
                with transaction.atomic(self._alias):
                    tables = OrmTables(connection)
                    if getattr(connection, "isolation_level", None) != "read committed" and tables.vendor == "mysql":
                        tables.sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                    return work(tables)
            except Error:
                connection.close()
                raise
            finally:
                connection.queries_log.clear()
                self._for_us.append(thread)

        thread = self._for_us.pop() if self._for_us else ThreadPoolExecutor(1, "sagaflow-django")
        return await asyncio.shield(asyncio.wrap_future(thread.submit(transact)))

    async def _ask(self, query: str) -> Sequence[Row]:
        def work() -> Sequence[Row]:
            with closing(self._connection.copy()) as connection:
                connection.settings_dict["OPTIONS"].pop("pool", None)  # The pool's connections may all be silent.
                return OrmTables(connection).sql(query)

        thread = ThreadPoolExecutor(1, "sagaflow-watchdog")
        try:
            return await asyncio.wait_for(asyncio.wrap_future(thread.submit(work)), CONNECT_TIMEOUT)
        except Exception as error:
            raise faults.unavailable(self.name, faults.describe_cause(error)) from None
        finally:
            thread.shutdown(wait=False)

    async def close(self) -> None:
        for idle in (self._for_handlers, self._for_us):
            while idle:
                await asyncio.wrap_future((thread := idle.pop()).submit(connections.close_all))
                thread.shutdown(wait=False)
