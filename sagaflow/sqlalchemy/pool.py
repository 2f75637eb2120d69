"""Watching the connections of the service's own pool, and clearing out those that an outage has spoilt."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.pool import ConnectionPoolEntry

from sagaflow.core.protocol.limits import describe
from sagaflow.store import faults
from sagaflow.store.postgres.url import CONNECT_TIMEOUT
from sagaflow.store.postgres.watchdog import Watch, new_mark
from sagaflow.store.service.adapter import cut
from sagaflow.store.sql.statements import Row

DATABASE = "The SQLAlchemy session's database"
_WATCH, _MARK = "sagaflow_watch", "sagaflow_mark"

_resting: WeakKeyDictionary[Engine, set[ConnectionPoolEntry]] = WeakKeyDictionary()
"""The connections that have been given back to each engine, and not yet handed out again."""


def listen(engine: Engine) -> None:
    """Call it once for each engine. Adding a listener is too slow to do for each transaction."""
    resting = _resting[engine] = set[ConnectionPoolEntry]()

    def rest(driver: object, entry: ConnectionPoolEntry) -> None:
        if driver:
            resting.add(entry)

    event.listen(engine, "checkin", rest)
    event.listen(engine, "checkout", lambda _driver, entry, _proxy: resting.discard(entry))
    event.listen(engine, "close", lambda _driver, entry: resting.discard(entry))
    event.listen(engine, "handle_error", _on_error)
    for name in ("before_cursor_execute", "commit", "rollback"):
        event.listen(engine, name, _on_asked)
    event.listen(engine, "after_cursor_execute", _on_answered)


def watch_checkout(engine: Engine, watch: Watch) -> None:
    """With `pool_pre_ping`, a silent connection hangs before it is handed out."""

    def cut_those_being_pinged() -> None:
        for entry in _resting[engine].copy():
            if entry.in_use:
                cut(entry.driver_connection)

    watch.cut = cut_those_being_pinged
    watch.asked()


def watch_statements(link: Connection, watch: Watch) -> None:
    driver = link.connection.driver_connection
    watch.answered()
    # The mark is part of a statement, which the driver can keep prepared only if the mark lasts as long as it does.
    watch.cut, watch.problem, watch.mark = lambda: cut(driver), None, link.info.setdefault(_MARK, new_mark())
    link.execution_options(**{_WATCH: watch})


def discard(link: Connection) -> None:
    """The pool's other connections most likely lead to the same server, so they are replaced at their next use."""
    for entry in _resting.get(link.engine, set()).copy():
        entry.invalidate(soft=True)
    link.invalidate()


async def ask(engine: Engine, query: str) -> Sequence[Row]:
    """Run a query on a new connection. It is made as the engine's are, so it may see and end their backends."""

    def work(_: object = None) -> Sequence[Row]:
        pool = engine.pool.recreate()
        connection = pool.connect()
        try:
            (cursor := connection.cursor()).execute(query)
            rows: Sequence[Row] = cursor.fetchall()
            return rows
        finally:
            connection.close()
            pool.dispose()

    threads = ThreadPoolExecutor(1, "sagaflow-watchdog")  # The loop's own threads may all be on silent connections.
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            if engine.dialect.is_async:
                return await AsyncSession().run_sync(work)
            return await asyncio.wrap_future(threads.submit(work))
    except Exception as error:
        raise faults.unavailable(DATABASE, describe(error)) from None
    finally:
        threads.shutdown(wait=False)


def _on_asked(link: Connection, *_: object) -> None:
    if watch := link.get_execution_options().get(_WATCH):
        watch.asked()


def _on_answered(link: Connection, *_: object) -> None:
    if watch := link.get_execution_options().get(_WATCH):
        watch.answered()


def _on_error(context: ExceptionContext) -> None:
    if context.connection and (watch := context.connection.get_execution_options().get(_WATCH)):
        watch.answered(context.original_exception)
