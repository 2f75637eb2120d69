"""The operations of `OutboxStore` on `Tables`, as a relay and a first participant need them."""

from collections.abc import Sequence
from itertools import groupby

from sagaflow.store.outbox import RESERVED_FOR, Held
from sagaflow.store.service.tables import BODY_SIZE, Run, Tables, within


class PortableOutbox:
    def __init__(self, run: Run, namespace: str) -> None:
        self._run = run
        self._namespace = namespace

    async def take(self, sagas: Sequence[str] | None, now: float, limit: int, max_bytes: int) -> list[tuple[int, str]]:
        whose = {"run_id__isnull": True} if sagas is None else {"saga__in": sagas}
        due = {"namespace": self._namespace, "taken_until__lte": now, **whose}

        def work(tables: Tables) -> list[tuple[int, str]]:
            # The search takes no locks, which in MySQL would also cover the gaps in which callers add rows.
            found = tables.select("outbox", ("id", BODY_SIZE), due, order=("taken_until", "id"), limit=limit)
            if not (ids := [id for id, _ in within(found, max_bytes)]):
                return []
            rows = tables.select("outbox", ("id", "body"), {**due, "id__in": ids}, lock="skip")
            tables.update("outbox", {"id__in": [id for id, _ in rows]}, {"taken_until": now + RESERVED_FOR})
            return sorted((id, body) for id, body in rows)

        return await self._run(work)

    async def about(self, ids: Sequence[str], limit: int, max_bytes: int) -> dict[str, list[tuple[int, str]]]:
        def work(tables: Tables) -> dict[str, list[tuple[int, str]]]:
            where, order = {"namespace": self._namespace, "about__in": ids}, ("about", "id")
            first = within(tables.select("outbox", ("id", BODY_SIZE), where, order=order, limit=limit), max_bytes)
            rows = tables.select("outbox", (*order, "body"), {"id__in": [id for id, _ in first]}, order=order)
            # MySQL takes ids that differ only in trailing spaces for one.
            ordered = sorted((row for row in rows if row[0] in ids), key=lambda row: (row[0], row[1]))
            return {run: [(id, body) for _, id, body in group] for run, group in groupby(ordered, lambda row: row[0])}

        return await self._run(work)

    async def hold(self, rows: Sequence[Held]) -> None:
        values = [
            {"namespace": self._namespace, "saga": topic, "run_id": key, "taken_until": until, "body": body}
            for topic, key, until, body in rows
        ]
        await self._run(lambda tables: tables.insert("outbox", values))

    async def withdraw(self, topic: str, keys: Sequence[str]) -> None:
        where = {"namespace": self._namespace, "saga": topic, "run_id__in": keys}
        await self._run(lambda tables: tables.delete("outbox", where))

    async def remove(self, ids: Sequence[int]) -> None:
        await self._run(lambda tables: tables.delete("outbox", {"id__in": ids}))
