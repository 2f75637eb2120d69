"""`Tables` on SQLAlchemy's expression language."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.store.service.tables import BODY_SIZE, COLUMNS, PREFIX, Lock, Vendor, Where
from sagaflow.store.sql.statements import Row

_TYPES: dict[object, Any] = {str: sa.Text, int: sa.BigInteger, float: sa.Double(asdecimal=False)}
_TYPES |= {"text": sa.Text, "int": sa.Integer, "float8": sa.Double}
_TABLES = {
    table: sa.table(PREFIX + table, *(sa.column(name, _TYPES[kind]) for name, kind in columns.items()))
    for table, columns in COLUMNS.items()
}
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "": operator.eq,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "in": lambda column, values: column.in_(values),
    "isnull": lambda column, is_null: column.is_(None) if is_null else column.is_not(None),
}


def vendor_of(dialect: sa.Dialect) -> Vendor:
    if dialect.name == "postgresql":
        return "postgresql"
    if dialect.name in ("mysql", "mariadb"):
        return "mysql"
    raise DefinitionError(f"The SQLAlchemy engine is for {dialect.name}. Give one for PostgreSQL, MySQL or MariaDB.")


class CoreTables:
    def __init__(self, link: sa.Connection) -> None:
        self.vendor = vendor_of(link.dialect)
        self._link = link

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
        known = _TABLES[table].c
        wanted = [
            sa.func.length(known.body) if (table, name) == ("outbox", BODY_SIZE) else known[name] for name in columns
        ]
        query = sa.select(*wanted).where(*_conditions(table, where)).order_by(*(known[name] for name in order))
        if lock:
            query = query.with_for_update(read=lock == "share", skip_locked=lock == "skip")
        return self._link.execute(query.limit(limit)).all()

    def insert(self, table: str, rows: Sequence[Mapping[str, Any]]) -> bool:
        try:
            self._link.execute(sa.insert(_TABLES[table]), rows)
        except sa.exc.IntegrityError:
            return False
        return True

    def update(self, table: str, where: Where, values: Mapping[str, Any]) -> int:
        return self._link.execute(sa.update(_TABLES[table]).where(*_conditions(table, where)).values(values)).rowcount

    def delete(self, table: str, where: Where) -> None:
        self._link.execute(sa.delete(_TABLES[table]).where(*_conditions(table, where)))

    def sql(self, text: str) -> Sequence[Row]:
        result = self._link.exec_driver_sql(text, execution_options={"no_parameters": True})
        return result.all() if result.returns_rows else ()

    def script(self, text: str) -> None:
        """Some drivers take only one statement at a time, so the script goes in a block of PL/pgSQL."""
        self.sql(f"DO $sagaflow$ BEGIN EXECUTE $script${text}$script$; END $sagaflow$")

    def call(self, function: str, types: Sequence[str], arguments: Sequence[Any]) -> Sequence[Row]:
        values = {f"p{number}": argument for number, argument in enumerate(arguments)}
        return self._link.execute(_call(function, *types), values).all()


def _conditions(table: str, where: Where) -> list[Any]:
    parts = [(*name.partition("__"), value) for name, value in where.items()]
    return [_TESTS[test](_TABLES[table].c[column], value) for column, _, test, value in parts]


@cache
def _call(function: str, *types: str) -> sa.Select[Any]:
    kinds = [sa.ARRAY(_TYPES[name[:-2]]) if name.endswith("[]") else _TYPES[name] for name in types]
    arguments = [sa.cast(sa.bindparam(f"p{number}"), kind) for number, kind in enumerate(kinds)]
    return sa.select(sa.literal_column("*")).select_from(getattr(sa.func.sagaflow, function)(*arguments))
