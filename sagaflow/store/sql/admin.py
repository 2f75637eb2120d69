"""The operations of `AdminStore` as SQL statements."""

from collections.abc import Iterable

from sagaflow.store.admin import Audit, Ended, Outstanding, QueueRow, Standing
from sagaflow.store.sql.statements import Statements

FAR_AHEAD = 60.0
"""No process with a right clock reserves an outbox row for as long as this, or dates a run's head so far ahead."""
FURTHEST_TIMERS = 5000


class SqlAdminStore:
    def __init__(self, statements: Statements, namespace: str) -> None:
        self._statements = statements
        self._namespace = namespace

    async def register(self, queues: Iterable[QueueRow]) -> None:
        if rows := sorted({queue.name: queue for queue in queues}.values()):
            await self._statements.write("register_queues", self._namespace, rows)

    async def queues(self) -> list[QueueRow]:
        return [QueueRow(*row) for row in await self._statements.fetch("list_queues", self._namespace)]

    async def unregister(self, queue: str) -> None:
        await self._statements.fetch("delete_queue", self._namespace, queue)

    async def parked_keys(self, contract: str) -> list[str]:
        return [key for (key,) in await self._statements.fetch("list_parked", self._namespace, contract)]

    async def outstanding(self) -> list[Outstanding]:
        rows = await self._statements.fetch("count_outstanding", self._namespace)
        return [Outstanding(contract, bool(urgent), count, oldest) for contract, urgent, count, oldest in rows]

    async def standing(self) -> list[Standing]:
        return [Standing(*row) for row in await self._statements.fetch("count_standing", self._namespace)]

    async def ended(self, since: float, interval: float) -> list[Ended]:
        return [Ended(*row) for row in await self._statements.fetch("count_ended", self._namespace, since, interval)]

    async def next_wake(self, after: float) -> float | None:
        ((at,),) = await self._statements.fetch("find_next_wake", self._namespace, after)
        return None if at is None else float(at)

    async def audit(self, entry: Audit) -> None:
        await self._statements.write("write_audits", self._namespace, [entry])

    async def audits(self, limit: int) -> list[Audit]:
        return [Audit(*row) for row in await self._statements.fetch("list_audits", self._namespace, limit)]

    async def prune_runs(self, before: float, limit: int) -> int:
        return len(await self._statements.fetch("prune_runs", self._namespace, before, limit))

    async def raise_watermark(self, to: float) -> None:
        await self._statements.fetch("raise_watermark", self._namespace, to)

    async def bring_back_times(self) -> None:
        await self._statements.fetch("lower_watermark", self._namespace)
        await self._statements.fetch("free_outbox", self._namespace, FAR_AHEAD)
        await self._statements.fetch("wake_future_runs", self._namespace, FAR_AHEAD, FURTHEST_TIMERS)

    async def prune_inbox(self, before: float, limit: int) -> int:
        return len(await self._statements.fetch("prune_inbox", self._namespace, before, limit))
