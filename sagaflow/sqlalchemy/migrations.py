"""sagaflow's tables, in a service that keeps its schema with Alembic."""

from sqlalchemy import Connection

from sagaflow.sqlalchemy.tables import CoreTables
from sagaflow.store.service.adapter import migrate


def create_tables(connection: Connection) -> None:
    """Create or upgrade sagaflow's tables. In a migration, write `create_tables(op.get_bind())`."""
    migrate(CoreTables(connection))
