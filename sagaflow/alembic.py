"""What keeps sagaflow's tables out of Alembic's autogenerate. Alembic 1.18 and later load it by its entry point."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, Self

from sagaflow.store.service.tables import COLUMNS, PREFIX


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """For `context.configure(include_name=...)` in an earlier Alembic."""
    if type_ == "schema":
        return name != "sagaflow"
    return not (type_ == "table" and name in [PREFIX + table for table in COLUMNS])


def _pass_over_our_tables(_context: object, changes: Any, _schemas: object) -> None:
    changes.ops[:] = [
        change
        for change in changes.ops
        if not hasattr(change, "table_name")
        or (include_name(getattr(change, "schema", None), "schema") and include_name(change.table_name, "table"))
    ]


class _Plugin(ModuleType):
    """Alembic 1.21 expects a module here, and 1.18 to 1.20 expect a collection of modules."""

    def __iter__(self) -> Iterator[Self]:
        yield self

    def setup(self, registry: Any) -> None:
        from alembic.util import DispatchPriority

        registry.add_autogenerate_comparator(_pass_over_our_tables, "schema", priority=DispatchPriority.LAST)


plugin = _Plugin(__name__)
