"""Keeping the lock table equal to what the runs' heads say."""

from sagaflow.core.protocol.head import Head, Lock
from sagaflow.core.protocol.state import RunState
from sagaflow.store.sql.statements import Row, Statements


def line_of(lock: Lock) -> str:
    """An exclusive lock and a limit with the same key are separate."""
    return f"{'one' if lock.limit is None else 'few'}:{lock.key}"


class LockChanges:
    def __init__(self) -> None:
        self._left: list[Row] = []
        self._held: list[Row] = []
        self._joined: list[Row] = []

    def add(self, before: Head | None, run: RunState) -> None:
        """Runs take their places in the order that they are added."""
        id, old, new = run.origin.id, (before.locks if before else None) or (), run.head.locks or ()
        for lock in old:
            if lock not in new:
                self._left.append((id, lock.epoch, line_of(lock)))
            elif before and lock.epoch == before.queued != run.head.queued:
                self._held.append((id, lock.epoch, line_of(lock)))
        version = f"{run.origin.saga}/{run.origin.version}"
        self._joined += [(id, lock.epoch, line_of(lock), lock.limit or 1, version) for lock in new if lock not in old]

    async def write(self, statements: Statements, namespace: str) -> None:
        moved: list[Row] = [(key,) for key in dict.fromkeys(row[2] for row in (*self._left, *self._joined))]
        steps = {"leave_lines": self._left, "hold_locks": self._held, "join_lines": self._joined, "grant_locks": moved}
        for name, rows in steps.items():
            if rows:
                await statements.write(name, namespace, rows)
