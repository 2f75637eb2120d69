"""`from sagaflow.sqlalchemy import sqlalchemy`. It needs the `sqlalchemy` extra."""

from sagaflow.sqlalchemy.sessions import sqlalchemy

__all__ = ["sqlalchemy"]
