"""The operations of `AdminStore` that a worker needs, on `Tables`."""

from collections.abc import Iterable

from sagaflow.store.admin import QueueRow
from sagaflow.store.service import marks
from sagaflow.store.service.tables import Run, Tables
from sagaflow.store.sql.admin import FAR_AHEAD


class PortableAdmin:
    def __init__(self, run: Run, namespace: str) -> None:
        self._run = run
        self._namespace = namespace
        self._ours = {"namespace": namespace}

    async def register(self, queues: Iterable[QueueRow]) -> None:
        def work(tables: Tables) -> None:
            for queue in wanted:
                if not tables.insert("queues", [self._ours | queue._asdict()]):
                    tables.update("queues", self._ours | {"name": queue.name}, queue._asdict())

        wanted = sorted({queue.name: queue for queue in queues}.values())
        await self._run(work)

    async def queues(self) -> list[QueueRow]:
        rows = await self._run(lambda tables: tables.select("queues", QueueRow._fields, self._ours, order=["name"]))
        return [QueueRow(*row) for row in rows]

    async def next_wake(self, after: float) -> float | None:
        def work(tables: Tables) -> float | None:
            times: list[float] = []
            for table, column in (("inbox", "wake_at"), ("outbox", "taken_until")):
                where = {**self._ours, f"{column}__gt": after}
                times += [at for (at,) in tables.select(table, [column], where, order=[column], limit=1)]
            return min(times, default=None)

        return await self._run(work)

    async def raise_watermark(self, to: float) -> None:
        def work(tables: Tables) -> None:
            if marks.read(tables, self._namespace, [marks.WATERMARK], "update")[marks.WATERMARK] < to:
                marks.write(tables, self._namespace, marks.WATERMARK, to)

        await self._run(work)

    async def bring_back_times(self) -> None:
        def work(tables: Tables) -> None:
            now = marks.now(tables)
            tables.update("marks", {**self._ours, "subject": marks.WATERMARK, "at__gt": now}, {"at": now})
            ahead = tables.select("outbox", ["id"], {**self._ours, "taken_until__gt": now + FAR_AHEAD})
            tables.update("outbox", {"id__in": [id for (id,) in ahead]}, {"taken_until": 0.0})

        await self._run(work)

    async def prune_inbox(self, before: float, limit: int) -> int:
        def work(tables: Tables) -> int:
            watermark = marks.read(tables, self._namespace, [marks.WATERMARK])[marks.WATERMARK]
            old = {**self._ours, "sent_at__lt": min(before, watermark), "wake_at__isnull": True}
            keys = [key for (key,) in tables.select("inbox", ["key"], old, order=["sent_at"], limit=limit)]
            if keys:
                tables.delete("inbox", {**old, "key__in": keys})
            return len(keys)

        return await self._run(work)
