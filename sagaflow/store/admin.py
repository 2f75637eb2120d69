"""What the database knows of a whole namespace: its queues, totals, the audit trail, and what is old enough to go."""

from collections.abc import Iterable
from typing import NamedTuple

from sagaflow.store.sql.statements import Session


class QueueRow(NamedTuple):
    name: str
    kind: str
    owner: str | None
    subject: str


class Outstanding(NamedTuple):
    """Commands that runs have sent, and have no outcome for."""

    contract: str
    urgent: bool
    commands: int
    oldest: float


class Standing(NamedTuple):
    """Live runs that are in the same state."""

    saga: str
    status: str
    reason: str | None
    step: str | None
    """Only of stopped runs."""
    runs: int
    oldest: float
    """When the first of them started."""


class Ended(NamedTuple):
    """Runs that ended alike in one interval."""

    interval: int
    status: str
    runs: int
    mean: float
    longest: float


class Audit(NamedTuple):
    id: str
    at: float
    by: str
    what: str
    why: str | None
    outcome: str | None
    """None if it has not finished."""


class AdminStore:
    def __init__(self, session: Session, namespace: str) -> None:
        self._session = session
        self._namespace = namespace

    async def register(self, queues: Iterable[QueueRow]) -> None:
        if rows := sorted({queue.name: queue for queue in queues}.values()):
            await self._session.write("register_queues", self._namespace, rows)

    async def queues(self) -> list[QueueRow]:
        return [QueueRow(*row) for row in await self._session.fetch("list_queues", self._namespace)]

    async def outstanding(self) -> list[Outstanding]:
        rows = await self._session.fetch("count_outstanding", self._namespace)
        return [Outstanding(contract, bool(urgent), count, oldest) for contract, urgent, count, oldest in rows]

    async def standing(self) -> list[Standing]:
        return [Standing(*row) for row in await self._session.fetch("count_standing", self._namespace)]

    async def ended(self, since: float, interval: float) -> list[Ended]:
        """Intervals are numbered from 0, at `since`."""
        return [Ended(*row) for row in await self._session.fetch("count_ended", self._namespace, since, interval)]

    async def audit(self, entry: Audit) -> None:
        """Write it before the action, and again with its outcome."""
        await self._session.write("write_audits", self._namespace, [entry])

    async def audits(self, limit: int) -> list[Audit]:
        return [Audit(*row) for row in await self._session.fetch("list_audits", self._namespace, limit)]

    async def prune_runs(self, before: float, limit: int) -> int:
        """Delete runs that ended before then, with their history. A child stays as long as its parent."""
        return len(await self._session.fetch("prune_runs", self._namespace, before, limit))

    async def raise_watermark(self, to: float) -> None:
        await self._session.fetch("raise_watermark", self._namespace, to)

    async def prune_inbox(self, before: float, limit: int) -> int:
        """Delete records of steps first sent before then, and before the watermark, that have nothing parked."""
        return len(await self._session.fetch("prune_inbox", self._namespace, before, limit))
