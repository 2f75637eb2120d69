"""Opening a connection to whichever of a URL's hosts takes writes."""

import asyncio
import re
import ssl
from typing import Any

import asyncpg

from sagaflow.concurrency.outage import still_down
from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.core.protocol.limits import describe
from sagaflow.settings import address
from sagaflow.store import faults
from sagaflow.store.postgres.connection import Connection
from sagaflow.store.postgres.url import DatabaseUrl

_BAD_SETTING = ("42704", "42602", "42601", "22023", "55P02", "08P01")
"""The codes with which PostgreSQL or a pooler refuses a setting at the login."""


class _ReadOnlyHost(Exception):
    pass


class Connector:
    """asyncpg can try several hosts too, but under one time limit, which a silent host uses up."""

    def __init__(self, url: str, *, may_be_read_only: bool) -> None:
        self.name = f"The database at {address(url)}"
        self.url = DatabaseUrl(url)
        self.must_write = not may_be_read_only or len(self.url.dsns) > 1
        self._first = 0
        """The host that worked last, which is tried first."""
        self._has_connected = self._is_down = False

    async def connect(self, **options: Any) -> Connection:
        """It takes asyncpg's options. Once the URL has worked, every failure is an outage."""
        errors: dict[int, Exception] = {}
        count = len(self.url.dsns)
        with still_down(self._is_down):
            for host in [(self._first + step) % count for step in range(count)]:
                try:
                    connection = await self._connect_to(self.url.dsns[host], options)
                except Exception as error:
                    errors[host] = error
                else:
                    self._first, self._has_connected, self._is_down = host, True, False
                    return connection
        self._is_down = True
        for failure in errors.values() if not self._has_connected else ():
            if mistake := self._mistake(failure):
                raise mistake
        problems = [f"host {n + 1}: " * (count > 1) + self._describe(errors[n]) for n in range(count)]
        raise faults.unavailable(self.name, "; ".join(problems))

    async def _connect_to(self, dsn: str, options: dict[str, Any]) -> Connection:
        async with asyncio.timeout(limit := self.url.connect_timeout):
            options = {"connection_class": Connection, **options}
            connection: Connection = await asyncpg.connect(dsn, ssl=self.url.tls, timeout=limit, **options)
            try:
                connection.set_socket_options(self.url.socket_options)
                # The row count is in the statement's status. So this takes one round trip, and prepares nothing.
                status = await connection.execute(
                    f"SELECT FROM generate_series(1, (pg_backend_pid() = {connection.get_server_pid()})::int + 1) "
                    f"WHERE current_setting('transaction_read_only') = 'off' OR {not self.must_write}"
                )
                if status == "SELECT 0":
                    raise _ReadOnlyHost
            except BaseException:
                connection.terminate()
                raise
        connection.is_direct = status == "SELECT 2" and not self.url.is_pooled
        return connection

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it did not answer in {self.url.connect_timeout} s"
        return faults.READ_ONLY if isinstance(error, _ReadOnlyHost) else describe(error)

    def _mistake(self, error: Exception) -> ConfigurationError | None:
        """The error for a failure that no wait will mend."""
        url = self.url
        if isinstance(error, ssl.SSLCertVerificationError):
            why = "channel_binding=require is met by checking the certificate. " * url.wants_channel_binding
            return ConfigurationError(
                f"{self.name} has a certificate that is not trusted: {error.verify_message}. {why}"
                "Give the URL the host name that is on the certificate, and its authority's file as sslrootcert."
            )
        if faults.sqlstate(error) in _BAD_SETTING:
            words = re.findall(r"[\w.-]+", str(error).lower())
            named = [name for name in url.settings if name.lower() in words or f'"{name}"' in str(error)]
            is_in_options = "options" in url.settings and faults.sqlstate(error) != "08P01"
            for name in named or ["options"] * is_in_options:
                return url.refusal(name, "is not one that sagaflow knows, and the server refused it. Mend or remove it")
        if isinstance(error, ValueError | IndexError | OverflowError):  # These come from asyncpg's parser.
            problem = describe(error, named=False) if isinstance(error, asyncpg.ClientConfigurationError) else None
            return ConfigurationError(
                f"The database URL is not usable: {problem or 'a host or a port is malformed. Check each of them'}."
            )
        return None
