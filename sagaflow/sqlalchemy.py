"""`from sagaflow.sqlalchemy import sqlalchemy`. It needs the `sqlalchemy` extra."""

from sagaflow.store.sqlalchemy import sqlalchemy

__all__ = ["sqlalchemy"]
