"""Starts that are written in the caller's own transaction, and wait in that database to be published."""

from collections.abc import Sequence

from sagaflow.store.sql.statements import Session

TAKEN_FOR = 10.0
"""If a relay dies with starts in hand, another takes them after this long."""


class OutboxStore:
    def __init__(self, session: Session, namespace: str) -> None:
        self._session = session
        self._namespace = namespace

    async def take(self, sagas: Sequence[str] | None, now: float, limit: int) -> list[tuple[int, str]]:
        """The id and body of starts of these sagas, or of any, that no other relay has in hand."""
        names = None if sagas is None else list(sagas)
        rows = await self._session.fetch("take_outbox", self._namespace, names, now, now + TAKEN_FOR, limit)
        return sorted((id, body) for id, body in rows)

    async def remove(self, ids: list[int]) -> None:
        await self._session.fetch("delete_outbox", ids)
