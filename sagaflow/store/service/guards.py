"""What keeps a handler from ending its own transaction, on each database. A guard's methods block."""

import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from sagaflow.store import faults
from sagaflow.store.postgres.watchdog import Watch
from sagaflow.store.service.tables import PREFIX, Tables

SQLITE_WRITE_LOCK = f"UPDATE {PREFIX}marks SET at = at WHERE 0"
"""SQLite does not wait for the lock if a transaction has read before it first writes."""


class Guard:
    def __init__(self, tables: Tables, watch: Watch) -> None:
        self.is_spoilt = False
        """Whether the connection must be closed when the transaction has ended."""
        self._tables = tables
        self._watch = watch

    def begin(self, busy: Sequence[int]) -> None:
        """It comes before the handler's first statement."""

    def see(self, sql: str) -> None:
        """It is shown each of the handler's statements."""

    def end_handler(self) -> None:
        """It comes before the inbox is used. Raises `Escaped` or `ReadOnly`."""

    def before_listeners(self) -> None:
        """It comes after the inbox has been used, if the library is going to run the service's code."""

    def before_commit(self) -> None:
        """It comes just before the library's own commit."""

    def before_rollback(self) -> None:
        """It comes just before the library's own rollback, and does not raise."""

    def snapshots(self) -> tuple[bool, bool]:
        """Whether a transaction cannot write a row that is newer than itself: this one, and one at a high level."""
        return False, False


class MysqlGuard(Guard):
    """It makes the transaction an XA one, in which the server refuses COMMIT, ROLLBACK and DDL.

    After a deadlock the server refuses everything else too, so a handler that swallows one cannot go on in a new
    transaction. The commit has one phase, so nothing is ever left prepared.
    """

    _name: str | None = None
    _busy: Sequence[int] = ()

    def begin(self, busy: Sequence[int]) -> None:
        self.is_spoilt = True  # A library's own commit or rollback cannot end this transaction, but closing does.
        self._tables.sql(f"XA START '{(name := PREFIX + secrets.token_hex(12))}'")
        self._name, self._busy = name, busy
        self._for_each_lock("GET_LOCK('{}', 0)")

    def before_commit(self) -> None:
        self._tables.sql(f"XA END '{self._name}'")
        self._tables.sql(f"XA COMMIT '{self._name}' ONE PHASE")
        self._name = None
        self._for_each_lock("RELEASE_LOCK('{}')")
        self.is_spoilt = False

    def before_rollback(self) -> None:
        if self._name is None:
            return
        name, self._name = self._name, None
        with suppress(Exception):  # It has ended already if the server has rolled it back.
            self._tables.sql(f"XA END '{name}'")
        with suppress(Exception):
            self._tables.sql(f"XA ROLLBACK '{name}'")
            self._for_each_lock("RELEASE_LOCK('{}')")
            if self._tables.sql("SELECT @@read_only")[0][0] in (0, "OFF"):
                self.is_spoilt = False
            else:
                self._watch.problem = faults.READ_ONLY

    def _for_each_lock(self, call: str) -> None:
        if self._busy:
            self._tables.sql("DO " + ", ".join(call.format(busy_name(number)) for number in self._busy))

    def snapshots(self) -> tuple[bool, bool]:
        """InnoDB writes over a newer row at any level, unless MariaDB has been told to check."""
        names = "'tx_isolation', 'transaction_isolation', 'innodb_snapshot_isolation'"
        values = {value for _, value in self._tables.sql(f"SHOW VARIABLES WHERE Variable_name IN ({names})")}
        return "ON" in values and not values & {"READ-COMMITTED", "READ-UNCOMMITTED"}, "ON" in values


def busy_name(number: int) -> str:
    return f"{PREFIX}{number}"


class SqliteGuard(Guard):
    def __init__(self, tables: Tables, watch: Watch, driver: sqlite3.Connection) -> None:
        super().__init__(tables, watch)
        self._driver = driver

    def begin(self, busy: Sequence[int]) -> None:
        self._tables.sql(SQLITE_WRITE_LOCK)
        self._driver.set_authorizer(_refuse_transactions)

    def before_commit(self) -> None:
        self._driver.set_authorizer(None)

    def before_rollback(self) -> None:
        with suppress(sqlite3.Error):
            self._driver.set_authorizer(None)


def _refuse_transactions(action: int, *_: object) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
