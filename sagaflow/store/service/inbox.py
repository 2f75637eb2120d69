"""The operations of `InboxStore` on `Tables`."""

from collections.abc import Sequence
from typing import Any

from sagaflow.core.inbox import Record
from sagaflow.store.inbox import Page, Parked, Write
from sagaflow.store.service import marks
from sagaflow.store.service.guards import busy_name
from sagaflow.store.service.tables import Lock, Run, Tables, within
from sagaflow.store.sql.admin import FAR_AHEAD
from sagaflow.store.sql.inbox import decode_place, decode_record, encode_place, encode_record
from sagaflow.store.sql.statements import Row


class PortableInbox:
    def __init__(self, run: Run, namespace: str, *, read_lock: Lock | None = None) -> None:
        """A handler's transaction needs a `read_lock`, since only a locking read sees past MySQL's snapshot."""
        self._run = run
        self._namespace = namespace
        self._read_lock = read_lock

    async def read(self, keys: Sequence[str]) -> list[tuple[Record, float]]:
        def work(tables: Tables) -> list[tuple[Record, float]]:
            found = self._records(tables, keys)
            # The watermark is read last, so it covers any record that was pruned before its own read.
            watermark = self._mark(tables, marks.WATERMARK)
            return [(found.get(key) or Record(), watermark) for key in keys]

        return await self._run(work)

    def _records(self, tables: Tables, keys: Sequence[str]) -> dict[str, Record]:
        where = {"namespace": self._namespace, "key__in": sorted(set(keys))}
        rows = tables.select("inbox", ("key", "record", "written_at"), where, lock=self._read_lock) if keys else ()
        return {key: decode_record(text, written_at) for key, text, written_at in rows}

    def _mark(self, tables: Tables, subject: str) -> float:
        return marks.read(tables, self._namespace, [subject], self._read_lock)[subject]

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        last = {write.key: write for write in writes}
        written = await self._run(lambda tables: self._write(tables, [last[key] for key in sorted(last)]))
        return [write.key in written and last[write.key] is write for write in writes]

    def _write(self, tables: Tables, writes: list[Write]) -> set[str]:
        # A fence waits for this lock, so whatever has not seen the fence is committed before the records are listed.
        sagas = {write.record.saga for write in writes if write.era and write.record.saga}
        limits = marks.read(tables, self._namespace, {marks.WATERMARK, *sagas}, "share")
        allowed = [write for write in writes if not write.era or limits.get(write.record.saga or "", 0) <= write.era]
        # A first record must not take the place of one that may have been pruned.
        first = [one for one in allowed if one.record.revision == 1 and one.sent_at >= limits[marks.WATERMARK]]
        later = [one for one in allowed if one.record.revision > 1]
        return {*self._insert(tables, first), *(write.key for write in later if self._replace(tables, write))}

    def _insert(self, tables: Tables, writes: list[Write]) -> list[str]:
        rows = [self._row(write) for write in writes]
        if len(rows) > 1:
            tables.sql("SAVEPOINT sagaflow_records")
            if tables.insert("inbox", rows):
                return [write.key for write in writes]
            tables.sql("ROLLBACK TO SAVEPOINT sagaflow_records")
        return [row["key"] for row in rows if tables.insert("inbox", [row])]

    def _replace(self, tables: Tables, write: Write) -> bool:
        row = self._row(write)
        identity = {name: row.pop(name) for name in ("namespace", "key")}
        where = {**identity, "revision": write.record.revision - 1}
        if write.follows is not None:
            where["written_at"] = write.follows
        # The row keeps the later of its own `sent_at` and the write's.
        if tables.update("inbox", {**where, "sent_at__gte": row.pop("sent_at")}, row):
            return True
        if tables.update("inbox", where, {**row, "sent_at": write.sent_at}):
            return True
        return write.follows is None and tables.insert("inbox", [self._row(write)])

    def _row(self, write: Write) -> dict[str, Any]:
        record, text = write.record, encode_record(write.record)
        return {
            "namespace": self._namespace,
            "key": write.key,
            "contract": write.contract,
            "revision": record.revision,
            "wake_at": record.wake_at,
            "sent_at": write.sent_at,
            "written_at": record.written_at,
            "size": len(text),
            "record": text,
        }

    async def due(self, contracts: Sequence[str], now: float, limit: int, max_bytes: int) -> list[Parked]:
        def work(tables: Tables) -> list[Parked]:
            def first(wanted: Sequence[str], columns: Sequence[str]) -> Sequence[Row]:
                where = {"namespace": self._namespace, "contract__in": wanted, "wake_at__lte": now}
                return tables.select("inbox", columns, where, order=["wake_at"], limit=limit)

            found = first(contracts, ["contract"])  # Usually nothing is due, and this is the only query.
            wanted = contracts if len(found) == limit else dict.fromkeys(contract for (contract,) in found)
            sizes = {key: size for one in wanted for key, size in within(first([one], ["key", "size"]), max_bytes)}
            records = self._records(tables, list(sizes))
            return [
                Parked(record.parked, size)
                for key, size in sizes.items()
                if (record := records.get(key))
                and record.parked
                and record.wake_at is not None
                and record.wake_at <= now
            ]

        return await self._run(work) if contracts else []

    async def is_busy(self, number: int) -> bool:
        ((holder,),) = await self._run(lambda tables: tables.sql(f"SELECT IS_USED_LOCK('{busy_name(number)}')"))
        return holder is not None

    async def fence(self, saga: str, era: float) -> None:
        def work(tables: Tables) -> None:
            # A fence that is far in the future came from a wrong clock.
            fence = marks.read(tables, self._namespace, [saga], "update")[saga]
            if not era <= fence <= marks.now(tables) + FAR_AHEAD:
                marks.write(tables, self._namespace, saga, era)

        await self._run(work)

    async def is_fenced(self, saga: str, era: float) -> bool:
        return await self._run(lambda tables: self._mark(tables, saga)) > era

    async def recent(
        self, contract: str, sent_since: float, written_since: float, after: str | None, limit: int, max_bytes: int
    ) -> Page:
        sent_at, key = decode_place(after) if after else (sent_since, "")

        def work(tables: Tables) -> Page:
            where = {"namespace": self._namespace, "contract": contract, "written_at__gte": written_since}
            columns, rows = ("sent_at", "key", "size"), list[Row]()
            for place in ({"sent_at": sent_at, "key__gt": key}, {"sent_at__gt": sent_at}):
                rows += tables.select("inbox", columns, where | place, order=columns[:2], limit=limit)
            page = within(rows[:limit], max_bytes)
            is_last = len(page) == len(rows) < limit
            records = self._records(tables, [row[1] for row in page])
            return Page(records, None if is_last else encode_place(page[-1][0], page[-1][1]))

        return await self._run(work)
