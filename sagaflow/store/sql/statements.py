"""Running the statements that a database keeps in its `sql` folder, and reading its migrations."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Protocol, TypeAlias

from sagaflow.core.protocol.errors import ConfigurationError

Row: TypeAlias = Sequence[Any]


class Session(Protocol):
    async def fetch(self, name: str, *args: Any) -> Sequence[Row]:
        """Run a named query."""

    async def write(self, name: str, namespace: str, rows: Sequence[Row]) -> set[str]:
        """Compare-and-set these rows in one atomic step, and return the keys of those that won."""


@cache
def statement(dialect: str, name: str) -> str:
    return files(f"sagaflow.store.{dialect}").joinpath("sql", f"{name}.sql").read_text("utf-8")


@cache
def migrations(dialect: str) -> list[str]:
    """The scripts in order. A schema's version is the number of them that it has been through."""
    folder = files(f"sagaflow.store.{dialect}").joinpath("migrations")
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]


def check_schema(where: str, version: int, known: int) -> None:
    if version < known:
        raise ConfigurationError(
            f"The database at {where} has {'old' if version else 'no'} sagaflow tables. "
            "Check that this is the right database, and run `sagaflow migrate` or start the orchestrator on it."
        )
    if version > known:
        raise ConfigurationError(
            f"The database at {where} has schema version {version}, and this release of "
            f"sagaflow knows only {known}. Upgrade sagaflow."
        )
