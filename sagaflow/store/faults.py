"""What a database's error means, for every driver: an outage, a lost race, or the fault of whoever sent the statement.

An outage uses no attempt, and is waited out. A lost race is repeated within the attempt.

What a handler raises never proves an outage, because the handler may be talking to some other database, or may have
made its own transaction read-only. So its transaction meets an outage in only three ways:

- it cannot begin, which includes a server that is read-only;
- its connection is lost or goes silent, unless the handler left it idle for too long;
- a statement on that very connection finds the server's disk full or broken.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import suppress

from sagaflow.core.protocol.errors import Unavailable, parts_of
from sagaflow.core.protocol.limits import describe

_CONFLICTS = ("40001", "40P01")
"""A serialization failure and a deadlock."""
_MYSQL_CONFLICTS = (1020, 1213, 1614)
"""A row that has changed since the snapshot, and a deadlock in a plain or an XA transaction."""
_BAD_DATA = ("22", "23", "54", "P0")
"""The classes for a bad value, a broken constraint, a limit on size, and an error that a function raised."""
_BAD_DISK = ("53100", "58030")
_BAD_SQLITE_DISK = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_DIVISION_BY_ZERO = "22012"

READ_ONLY = "it is read-only, as a standby is"


def layers(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that Python, SQLAlchemy or Django wrapped in it.

    Other causes are not followed: code that raises one error from another has chosen what it means.
    """
    yield error
    sqlalchemy, inner = sys.modules.get("sqlalchemy.exc"), None
    if sqlalchemy and isinstance(error, sqlalchemy.StatementError):
        inner = error.orig
    elif str(type(error).__module__).startswith(("sqlalchemy.dialects.", "django.db.utils")) or (
        type(error) is RuntimeError and isinstance(error.__cause__, StopIteration)
    ):
        inner = error.__cause__
    if inner is not None:
        yield from layers(inner)


def sqlstate(error: BaseException) -> str:
    """PostgreSQL's code for the error, or "" if it has none."""
    with suppress(Exception):  # A handler's exception can have anything under these names.
        for layer in layers(error):
            if code := getattr(layer, "sqlstate", None) or getattr(layer, "pgcode", None):
                return str(code)
    return ""


def is_conflict(error: BaseException) -> bool:
    """Whether the database ended the transaction because of another one, so that a repeat may well work."""
    return any(sqlstate(part) in _CONFLICTS or _mysql_code(part) in _MYSQL_CONFLICTS for part in parts_of(error))


def _mysql_code(error: BaseException) -> object:
    *_, cause = layers(error)
    return cause.args[0] if cause.args and "mysql" in str(type(cause).__module__).lower() else None


def is_bad_data(error: BaseException) -> bool:
    """For an error that a service's library raises. Every driver has classes of these names."""
    return any(kind.__name__ in ("DataError", "IntegrityError") for kind in type(error).__mro__)


def describe_cause(error: BaseException) -> str:
    """A library's own text may have the statement's parameters, and so users' data."""
    *_, cause = layers(error)
    return describe(cause)


def is_disk_fault(error: BaseException) -> bool:
    """Whether a statement of a handler's met an outage, although its connection is still open."""
    return sqlstate(error) in _BAD_DISK or getattr(error, "sqlite_errorcode", 0) & 0xFF in _BAD_SQLITE_DISK


def is_outage(error: BaseException) -> bool:
    """For sagaflow's own statements. They are known to be right, so whatever is not the data's fault may pass."""
    is_from_asyncpg = type(error).__module__.startswith("asyncpg.")
    is_from_driver = is_from_asyncpg or isinstance(error, OSError | sqlite3.OperationalError)
    return is_from_driver and not sqlstate(error).startswith(_BAD_DATA)


def is_division_by_zero(error: BaseException) -> bool:
    """Plain SQL cannot raise an error, so some of sagaflow's statements give up in this way."""
    return sqlstate(error) == _DIVISION_BY_ZERO


def why_not_begun(error: BaseException) -> str:
    """Why a handler's transaction could not begin. begin_handler.sql divides by zero if it is read-only."""
    return READ_ONLY if is_division_by_zero(error) else describe_cause(error)


def unavailable(database: str, problem: str) -> Unavailable:
    advice = "Check that it is running, and that the URL and its user's rights are right."
    if READ_ONLY in problem:
        advice = "Unless a failover is under way, point the URL at the primary."
    return Unavailable(f"{database} cannot be used: {problem}. {advice}")
