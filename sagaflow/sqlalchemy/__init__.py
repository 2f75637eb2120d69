"""`from sagaflow.sqlalchemy import sqlalchemy`. It needs the `sqlalchemy` extra."""

from sagaflow.sqlalchemy.adapter import sqlalchemy
from sagaflow.sqlalchemy.migrations import create_tables

__all__ = ["create_tables", "sqlalchemy"]
