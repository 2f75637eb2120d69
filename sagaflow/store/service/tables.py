"""sagaflow's tables in MySQL, MariaDB or a service's SQLite, and the operations that a library must offer on them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from sagaflow.store.sql.statements import Row

T = TypeVar("T")

Vendor: TypeAlias = Literal["postgresql", "mysql", "sqlite"]
Lock: TypeAlias = Literal["share", "update", "skip"]
"""The last locks for an update, and passes over rows that are locked already."""
Where: TypeAlias = Mapping[str, Any]
"""Conditions as Django writes them: a column's name, perhaps with `__in`, `__isnull`, or a comparison as in `__lte`."""

PREFIX = "sagaflow_"
COLUMNS: dict[str, dict[str, type]] = {
    "inbox": {
        **dict.fromkeys(("key", "namespace", "contract", "record"), str),
        **dict.fromkeys(("revision", "size"), int),
        **dict.fromkeys(("wake_at", "sent_at", "written_at"), float),
    },
    "outbox": {"id": int, **dict.fromkeys(("namespace", "saga", "run_id", "about", "body"), str), "taken_until": float},
    "marks": {"subject": str, "namespace": str, "at": float},
    "queues": dict.fromkeys(("name", "namespace", "kind", "owner", "subject"), str),
}
"""Those of schema.sql."""
BODY_SIZE = "size"
"""Of the outbox, it can be selected although it is not a column: the length of the row's body."""


class Tables(Protocol):
    """One open transaction. Its methods block, and raise the library's own errors."""

    vendor: Vendor

    def select(
        self,
        table: str,
        columns: Sequence[str],
        where: Where,
        *,
        order: Sequence[str] = (),
        limit: int | None = None,
        lock: Lock | None = None,
    ) -> Sequence[Row]: ...

    def insert(self, table: str, rows: Sequence[Mapping[str, Any]]) -> bool:
        """Return False if a key is taken. Some of several rows may then have been added."""

    def update(self, table: str, where: Where, values: Mapping[str, Any]) -> int:
        """Return how many rows match."""

    def delete(self, table: str, where: Where) -> None: ...

    def sql(self, text: str) -> Sequence[Row]:
        """Run one statement that has no parameters."""

    def script(self, text: str) -> None:
        """Only on PostgreSQL: run several such statements in one round trip."""

    def call(self, function: str, types: Sequence[str], arguments: Sequence[Any]) -> Sequence[Row]:
        """Only on PostgreSQL: select from one of sagaflow's functions. A type is text, int or float8, or has [] too."""


class Run(Protocol):
    """It does the work in a transaction, wherever the library's calls may block."""

    def __call__(self, work: Callable[[Tables], T], /) -> Awaitable[T]: ...


_DIALECTS = {
    "mysql": {
        "text": "longtext",
        "serial": "bigint AUTO_INCREMENT PRIMARY KEY",
        # The default collation would take two keys that differ only in case for one.
        "options": " ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin",
    },
    "sqlite": {"text": "text", "serial": "integer PRIMARY KEY AUTOINCREMENT", "options": ""},
}
_INDEXES = {
    "inbox": {"oldest": "sent_at", "due": "wake_at"},
    "outbox": {"due": "taken_until", "about": "about", "run": "run_id"},
}


def create(tables: Tables) -> None:
    """Make whichever tables are missing."""
    script = files(__package__).joinpath("schema.sql").read_text("utf-8")
    is_mysql = tables.vendor == "mysql"
    for table, template in zip(COLUMNS, script.split(";")[:-1], strict=True):
        indexes = {f"{PREFIX}{table}_{name}": column for name, column in _INDEXES.get(table, {}).items()}
        # MySQL has no CREATE INDEX IF NOT EXISTS, and SQLite no indexes inside CREATE TABLE.
        inline = "".join(f",\n    INDEX {name} ({column})" for name, column in indexes.items() if is_mysql)
        tables.sql(template.format(indexes=inline, **_DIALECTS[tables.vendor]).strip())
        for name, column in () if is_mysql else indexes.items():
            tables.sql(f"CREATE INDEX IF NOT EXISTS {name} ON {PREFIX}{table} ({column})")


def within(rows: Iterable[Row], max_bytes: int) -> list[Row]:
    """The first rows, up to the one that takes their sizes past the limit. A row's size is its last value."""
    kept, total = [], 0
    for row in rows:
        if total >= max_bytes:
            break
        kept.append(row)
        total += row[-1]
    return kept
