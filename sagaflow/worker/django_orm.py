"""What Django's ORM needs around any handler, with or without `db=django()`. It does nothing unless Django is in use.

Django's connections belong to threads, and Django itself replaces broken ones only around web requests.
"""

import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE)\s", re.IGNORECASE)


@dataclass
class _Call:
    tx: object
    """None unless the handler is transactional."""
    has_connected: bool = False


_call: ContextVar[_Call | None] = ContextVar("sagaflow_django_call", default=None)


def supervised(work: Callable[[], Awaitable[T]], tx: object) -> Awaitable[T]:
    """Call a handler. If it has a transaction, the ORM may write only through that."""
    return _supervised(work, _Call(tx)) if "django.db" in sys.modules else work()


async def _supervised(work: Callable[[], Awaitable[T]], call: _Call) -> T:
    from asgiref.sync import ThreadSensitiveContext, sync_to_async
    from django.db import connections

    _watch_connections()
    token = _call.set(call)
    try:
        # As in a request, the async ORM gets a thread of its own, and so a connection of its own.
        async with ThreadSensitiveContext():
            try:
                return await work()
            finally:
                if call.has_connected:
                    await sync_to_async(connections.close_all)()
    finally:
        _call.reset(token)


def fresh_connections() -> AbstractContextManager[None]:
    """For the thread of a plain handler."""
    return _fresh_connections() if "django.db" in sys.modules else nullcontext()


@contextmanager
def _fresh_connections() -> Iterator[None]:
    from django.conf import settings
    from django.db import connections

    if call := _call.get():
        _call.set(_Call(call.tx))  # This thread's connections are closed here, and not by `supervised`.
    try:
        yield
    finally:
        # A worker has many such threads, so to keep their connections could use up the server's.
        for connection in connections.all(initialized_only=True) if settings.configured else ():
            if not connection.in_atomic_block:
                connection.queries_log.clear()
                connection.close()


@cache
def _watch_connections() -> None:
    from django.db.backends.signals import connection_created

    connection_created.connect(_on_connect)


def _on_connect(connection: Any, **_: object) -> None:
    if call := _call.get():
        call.has_connected = True
    if _refuse_uncovered_write not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _refuse_uncovered_write)  # Django removes wrappers from the end.


def _refuse_uncovered_write(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    call, connection = _call.get(), context["connection"]
    if call and call.tx is not None and call.tx is not connection and _WRITES.match(str(sql)):
        raise RuntimeError(
            f'This transactional handler wrote to Django\'s database "{connection.alias}" outside its transaction, so '
            f'a crash could repeat the write. Give the participant db=django("{connection.alias}"), and make the '
            "handler a plain def that uses the ORM on its own thread."
        )
    return execute(sql, params, many, context)
