"""asyncpg's connection, with what the watchdog and handlers need."""

import socket
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

import asyncpg

from sagaflow.store.postgres.watchdog import Watch, new_mark
from sagaflow.store.sql.transactions import Savepoint

if TYPE_CHECKING:
    _BaseConnection = asyncpg.Connection[asyncpg.Record]
else:
    _BaseConnection = asyncpg.Connection

_ROUND_TRIPS = (
    *("prepare", "bind", "execute", "bind_execute", "bind_execute_many", "query"),
    *("copy_in", "close_portal", "close_statement"),
)
"""`copy_out` is left out, because it also waits for the handler's own code, after the server has finished."""


class _WatchedProtocol:
    """Cursors and prepared statements go round a connection's methods, but every round trip goes through these."""

    def __init__(self, protocol: Any) -> None:
        self.watch = Watch()
        self._protocol = protocol
        self.is_connected = protocol.is_connected  # It is called for every statement, and `__getattr__` is slower.
        for name in _ROUND_TRIPS:
            setattr(self, name, self._watched(getattr(protocol, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    def _watched(self, method: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
        async def call(*args: Any, **options: Any) -> Any:
            if (watch := self.watch).waiting_since is not None:  # asyncpg refuses a second operation at once.
                return await method(*args, **options)
            watch.asked()
            try:
                result = await method(*args, **options)
            except BaseException as error:
                watch.answered(error)
                raise
            watch.answered()
            return result

        return call


class Connection(_BaseConnection):
    is_direct = False
    """A pooler such as PgBouncer gives out a process id of its own, and may lose prepared statements."""

    def __init__(self, protocol: Any, transport: Any, *args: Any, **options: Any) -> None:
        self._watched = _WatchedProtocol(protocol)
        self._socket = transport.get_extra_info("socket")
        self._mark = new_mark()
        watched: Any = self._watched
        super().__init__(watched, transport, *args, **options)

    def new_watch(self) -> Watch:
        """Behind a pooler, only a handler's backend can be found, by its mark. Other statements have a time limit."""
        pid = self.get_server_pid() if self.is_direct else 0
        can_be_found = self.is_direct or isinstance(self, HandlerConnection)
        self._watched.watch = Watch(self.terminate if can_be_found else None, pid=pid, mark=self._mark)
        return self._watched.watch

    def set_socket_options(self, options: Sequence[tuple[int, int, int]]) -> None:
        if self._socket.family in (socket.AF_INET, socket.AF_INET6):
            for option in options:
                self._socket.setsockopt(*option)

    def has_become_read_only(self) -> bool:
        """The server reports this setting when it changes, so it takes no round trip. A pooler's copy may be old."""
        return self.is_direct and getattr(self.get_settings(), "default_transaction_read_only", "off") == "on"


class HandlerConnection(Connection):
    def transaction(self, **options: Any) -> Any:
        """A savepoint. asyncpg's own method refuses to nest inside a transaction that it did not begin."""
        return Savepoint(self.execute, **options)

    async def close(self, *, timeout: float | None = None) -> None:
        """A closed connection looks like an outage, so a handler that closed it would be called for ever."""
        if not self.is_closed() and self.is_in_transaction():
            raise RuntimeError("A handler must not close ctx.tx: sagaflow commits it together with the inbox record.")
        await super().close(timeout=timeout)
