"""`Tables` on Django's ORM."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

from django.apps.registry import Apps
from django.db import IntegrityError, models
from django.db.models.functions import Length

from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.store.service.guards import SQLITE_WRITE_LOCK
from sagaflow.store.service.tables import BODY_SIZE, COLUMNS, PREFIX, Lock, Vendor, Where
from sagaflow.store.sql.inbox import STATEMENT_BYTES
from sagaflow.store.sql.statements import Row

_FIELDS: dict[type, Any] = {str: models.TextField, int: models.BigIntegerField, float: models.FloatField}


def vendor_of(connection: Any) -> Vendor:
    if connection.vendor not in ("postgresql", "mysql", "sqlite"):
        raise ConfigurationError(
            f'Django\'s database "{connection.alias}" is {connection.display_name}. '
            "Use one that is PostgreSQL, MySQL, MariaDB or SQLite."
        )
    return cast(Vendor, connection.vendor)


@cache
def _model(table: str) -> Any:
    """It is in a registry of its own, so the project's admin, migrations and `dumpdata` never see it.

    The first column stands in for the primary key, which Django insists on and these queries never use.
    """
    first, *_ = columns = COLUMNS[table]
    fields = {name: _FIELDS[kind](primary_key=name == first, null=name != first) for name, kind in columns.items()}
    if first == "id":
        fields[first] = models.BigAutoField(primary_key=True)
    meta = type("Meta", (), {"apps": Apps(), "app_label": "sagaflow", "db_table": PREFIX + table})
    return type(table.title(), (models.Model,), {**fields, "Meta": meta, "__module__": __name__})


class OrmTables:
    """Use it only on the connection's own thread."""

    def __init__(self, connection: Any) -> None:
        self.vendor = vendor_of(connection)
        self._connection = connection

    def _rows(self, table: str, where: Where) -> Any:
        return models.QuerySet(_model(table), using=self._connection.alias).filter(**where)

    def select(
        self,
        table: str,
        columns: Sequence[str],
        where: Where,
        *,
        order: Sequence[str] = (),
        limit: int | None = None,
        lock: Lock | None = None,
    ) -> Sequence[Row]:
        wanted = [Length("body") if (table, name) == ("outbox", BODY_SIZE) else name for name in columns]
        rows = self._rows(table, where).order_by(*order).values_list(*wanted)
        if lock and self.vendor == "sqlite":
            self.sql(SQLITE_WRITE_LOCK)
        elif lock == "share":  # The ORM has no word for this lock.
            sql, arguments = rows[:limit].query.get_compiler(connection=self._connection).as_sql()
            return self._execute(f"{sql} LOCK IN SHARE MODE", arguments)
        elif lock:
            rows = rows.select_for_update(skip_locked=lock == "skip")
        return list(rows[:limit])

    def insert(self, table: str, rows: Sequence[Mapping[str, Any]]) -> bool:
        # MySQL refuses a statement that is larger than max_allowed_packet.
        largest = max((len(value) for row in rows for value in row.values() if isinstance(value, str)), default=1)
        at_once = max(1, STATEMENT_BYTES // largest)
        try:
            self._rows(table, {}).bulk_create([_model(table)(**row) for row in rows], batch_size=at_once)
        except IntegrityError:
            self._connection.set_rollback(False)  # MySQL and SQLite have undone only the statement.
            return False
        return True

    def update(self, table: str, where: Where, values: Mapping[str, Any]) -> int:
        return int(self._rows(table, where).update(**values))

    def delete(self, table: str, where: Where) -> None:
        # `delete` would go by the stand-in for the primary key, if the project listens for deletions.
        self._rows(table, where)._raw_delete(self._connection.alias)

    def sql(self, text: str) -> Sequence[Row]:
        return self._execute(text, None)

    def script(self, text: str) -> None:
        self._execute(text, None)

    def call(self, function: str, types: Sequence[str], arguments: Sequence[Any]) -> Sequence[Row]:
        places = ", ".join(f"%s::{kind}" for kind in types)
        return self._execute(f"SELECT * FROM sagaflow.{function}({places})", arguments)

    def _execute(self, sql: str, arguments: Sequence[Any] | None) -> Sequence[Row]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, arguments)
            rows: Sequence[Row] = cursor.fetchall() if cursor.description else ()
            return rows
