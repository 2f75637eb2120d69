"""A handler's transaction as an `atomic()` block, which lives on one thread from its beginning to its end."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from django.db import Error, connections, transaction

from sagaflow.core.definition.participant import Isolation
from sagaflow.django.tables import OrmTables
from sagaflow.store.postgres.watchdog import new_mark
from sagaflow.store.service.adapter import cut
from sagaflow.store.service.guards import Guard, MysqlGuard, SqliteGuard
from sagaflow.store.service.postgres_guard import PostgresGuard
from sagaflow.store.service.transaction import ServiceTransaction
from sagaflow.store.sql.transactions import level_name

T = TypeVar("T")

CLOSE_PATIENCE = 1.0
"""How long to wait for a thread that is still in a cancelled handler. It rolls back whenever the handler returns."""


class AtomicTransaction(ServiceTransaction):
    def __init__(self, alias: str, idle_threads: list[ThreadPoolExecutor]) -> None:
        """It takes a thread from the list, or a new one, and puts that there when it has ended."""
        super().__init__()
        self._alias = alias
        self._idle_threads = idle_threads
        self._thread = idle_threads.pop() if idle_threads else ThreadPoolExecutor(1, "sagaflow-django")
        self.executor = self._thread
        self._atomic: Any = None
        self._driver: Any = None
        self._watching = ExitStack()

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(contextvars.copy_context().run, work))

    def begin(self, isolation: Isolation | None, busy: Sequence[int]) -> None:
        connection = self.connection = connections[self._alias]
        self.tables = OrmTables(connection)
        self.guard = Guard(self.tables, self.watch)
        atomic = transaction.atomic(self._alias)
        connection.close_if_unusable_or_obsolete()
        if connection.vendor == "postgresql" and connection.connection:  # Its health check may get no answer.
            self.watch.cut = partial(cut, connection.connection)
            self.watch.asked()
        atomic.__enter__()
        self._atomic, self._driver, self.watch.problem = atomic, connection.connection, None
        self.watch.answered()
        connection.on_commit(self._on_commit)  # It comes before the handler's own hooks.
        if connection.vendor == "postgresql":
            self.watch.cut, self.watch.mark = partial(cut, self._driver), new_mark()
            self.guard = PostgresGuard(self.tables, self.watch, may_reset=False)
        elif connection.vendor == "mysql":
            self.guard = MysqlGuard(self.tables, self.watch)
        else:
            self.guard, isolation = SqliteGuard(self.tables, self.watch, self._driver), None
        self._watching.enter_context(connection.execute_wrapper(self._on_statement))
        if isolation:
            self.tables.sql(f"SET TRANSACTION ISOLATION LEVEL {level_name(isolation)}")
        self.guard.begin(busy)

    def _on_statement(self, execute: Callable[..., T], sql: str, *rest: object) -> T:
        self.guard.see(str(sql))
        self.watch.asked()
        try:
            result = execute(sql, *rest)
        except BaseException as error:
            self.watch.answered(error)
            raise
        self.watch.answered()
        return result

    def check(self) -> None:
        """Django refuses to end an `atomic()` block in any other way than by closing its connection."""
        if self.connection.closed_in_transaction:
            raise RuntimeError("A handler must not close ctx.tx: sagaflow commits it together with the inbox record.")
        if self.connection.atomic_blocks != [self._atomic]:
            raise RuntimeError("The handler returned with an atomic() block still open. Close it before returning.")

    def finish(self) -> None:
        self.connection.validate_no_broken_transaction()
        self.guard.before_commit()
        atomic, self._atomic = self._atomic, None
        self.watch.asked()
        atomic.__exit__(None, None, None)
        if not self.committed:
            raise RuntimeError("Django did not commit the handler's transaction. A handler must not end it by itself.")

    def _on_commit(self) -> None:
        self.committed = True
        self.watch.answered()

    async def close(self) -> bool:
        ending: Future[bool] = self._thread.submit(self._close)
        ending.add_done_callback(lambda _: self._idle_threads.append(self._thread))
        waiting = asyncio.wrap_future(ending)
        await asyncio.wait([waiting], timeout=CLOSE_PATIENCE)
        return (ending.running() or ending.done()) and await asyncio.shield(waiting)

    def _close(self) -> bool:
        """Return whether the connection had been lost."""
        connection, is_lost = connections[self._alias], False
        if self._atomic:
            is_lost = not connection.closed_in_transaction and not self._roll_back(connection)
            for block in connection.atomic_blocks[::-1]:
                with suppress(Error):
                    block.__exit__(Exception, None, None)
        elif not self.committed:  # It failed to begin or to commit. After a failed commit, Django connects again.
            is_lost = self._driver is None or connection.connection is not self._driver or not connection.is_usable()
        self._watching.close()
        self.watch.cut = None
        connection.queries_log.clear()  # With DEBUG, Django keeps each statement until a request begins.
        with suppress(Error):
            if is_lost or self.watch.problem or self.guard.is_spoilt:
                if connection.vendor == "postgresql" and connection.connection:
                    connection.connection.close()  # Django would only give it back to its pool, if it has one.
                connection.close()
            connection.close_if_unusable_or_obsolete()
        return is_lost

    def _roll_back(self, connection: Any) -> bool:
        """Return whether that worked. Django's own rollback would not say."""
        connection.set_rollback(False)
        self.guard.before_rollback()
        self.watch.asked()
        try:
            connection.connection.rollback()
        except Exception:
            return False
        finally:
            self.watch.waiting_since = None
        return True
