"""Reading and upgrading the version of the schema on PostgreSQL."""

from collections.abc import Sequence
from typing import Any

from sagaflow.store.sql.schema import SchemaVersion, migrations
from sagaflow.store.sql.statements import statement

COMPATIBLE = frozenset({2})
"""The migrations after which the release before can still start and work, so that it can share the database.

A release refuses a database whose highest `version` it does not know. So these are recorded in `extended_to`.
"""


async def read_version(connection: Any) -> SchemaVersion:
    if not await connection.fetchval(statement("postgres", "find_schema")):
        return SchemaVersion(0, 0)
    return SchemaVersion(*await connection.fetchrow(statement("postgres", "read_schema_version")))


async def upgrade(connection: Any) -> SchemaVersion:
    """Apply the missing migrations. Processes that start together take turns."""
    async with connection.transaction(isolation="read_committed"):
        await connection.execute(statement("postgres", "lock_schema"))
        if script := upgrade_script((await read_version(connection)).current):
            await connection.execute(script)
        return await read_version(connection)


def upgrade_script(version: int, grant: Sequence[str] = ()) -> str:
    """The SQL that brings a schema of that version up to date, and lets these roles use it."""
    steps = [
        script + statement("postgres", "extend_version" if number in COMPATIBLE else "add_version").format(number)
        for number, script in enumerate(migrations("postgres")[version:], version + 1)
    ]
    roles = ['"' + role.replace('"', '""') + '"' for role in grant]
    return "\n".join([*steps, *(statement("postgres", "grant_use").format(role=role) for role in roles)])
