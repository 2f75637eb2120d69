"""The database of a test: empty, and quick to make."""

import sqlite3
from typing import Any, ClassVar

from sagaflow.store.database import Database
from sagaflow.store.sql.schema import migrations
from sagaflow.store.sqlite.database import Sqlite


class Scratch(Sqlite):
    """A database in memory. The explorer opens thousands, so only the first is migrated and the others copy it."""

    _blank: ClassVar[sqlite3.Connection | None] = None

    def _open(self, migrate: bool) -> int:
        super()._open(Scratch._blank is None)
        assert self._connection
        if Scratch._blank:
            Scratch._blank.backup(self._connection)
        else:
            self._connection.backup(blank := sqlite3.connect(":memory:", check_same_thread=False))
            Scratch._blank = blank
        return len(migrations("sqlite"))


class Db:
    """The handlers' database, with the query methods of `ctx.tx`. Each call is a transaction of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __getattr__(self, method: str) -> Any:
        async def query(*args: Any) -> Any:
            async with self._database.transaction() as transaction:
                result = await getattr(transaction.connection, method)(*args)
                await transaction.commit()
            return result

        return query
