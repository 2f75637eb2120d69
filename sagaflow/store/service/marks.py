"""The times that limit which commands an inbox takes on: the pruning watermark, and the fence of each saga."""

import time
from collections.abc import Collection

from sagaflow.store.service.tables import Lock, Tables

WATERMARK = "/pruned"
"""Its subject, which no saga can be named."""


def read(tables: Tables, namespace: str, subjects: Collection[str], lock: Lock | None = None) -> dict[str, float]:
    """With a lock, the rows that are missing are added, so that there is something to hold."""
    where = {"namespace": namespace, "subject__in": sorted(subjects)}
    found = {row[0]: row[1] for row in tables.select("marks", ("subject", "at"), where, lock=lock)}
    if lock and (missing := sorted(set(subjects) - found.keys())):
        for subject in missing:
            tables.insert("marks", [{"namespace": namespace, "subject": subject, "at": 0.0}])
        return read(tables, namespace, subjects, lock)
    return {subject: found.get(subject, 0.0) for subject in subjects}


def write(tables: Tables, namespace: str, subject: str, at: float) -> None:
    """Call it after a `read` with a lock for an update."""
    tables.update("marks", {"namespace": namespace, "subject": subject}, {"at": at})


def now(tables: Tables) -> float:
    if tables.vendor == "sqlite":
        return time.time()
    # UNIX_TIMESTAMP would go through the session's time zone, in which an hour of each year comes twice.
    ((microseconds,),) = tables.sql("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))")
    return int(microseconds) / 1e6
