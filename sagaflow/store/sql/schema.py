"""A backend's migrations, and whether this release can use a schema."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from sagaflow.core.protocol.errors import ConfigurationError


class SchemaVersion(NamedTuple):
    current: int
    """How many migrations the schema has been through."""
    needed: int
    """How many of them a release must know. It is lower if the later ones leave earlier releases working."""


@cache
def migrations(backend: str) -> list[str]:
    """The scripts, in order."""
    folder = files(f"sagaflow.store.{backend}").joinpath("migrations")
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]


def check_schema(where: str, version: SchemaVersion, known: int) -> None:
    if version.current < known:
        raise ConfigurationError(
            f"The database at {where} has {'old' if version.current else 'no'} sagaflow tables. "
            "Check that this is the right database, and run `sagaflow migrate` or start the orchestrator on it."
        )
    if version.needed > known:
        raise ConfigurationError(
            f"The database at {where} has schema version {version.current}, and this release of "
            f"sagaflow knows only {known}. Upgrade sagaflow."
        )
