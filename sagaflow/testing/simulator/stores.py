"""The real stores as one process uses them: it can die or pause around each write, and the history sees each."""

from collections.abc import Sequence
from typing import Any

from sagaflow.store.database import Database
from sagaflow.store.inbox import Records, Write
from sagaflow.store.runs import Change, RunStore, Saved
from sagaflow.testing.simulator.history import History
from sagaflow.testing.simulator.process import Point, Process


class WatchedRecords:
    def __init__(self, records: Records, process: Process, history: History) -> None:
        self.read, self.is_fenced = records.read, records.is_fenced
        self._records = records
        self._process = process
        self._history = history

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        await self._process.reach(Point.BEFORE_WRITE)
        wins = await self._records.write(writes)
        self._history.written([write for write, won in zip(writes, wins, strict=True) if won])
        await self._process.reach(Point.AFTER_WRITE)
        return wins


class WatchedRuns:
    def __init__(self, runs: RunStore, process: Process, history: History) -> None:
        self._runs = runs
        self._process = process
        self._history = history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runs, name)

    async def save(self, changes: Sequence[Change], records: Sequence[Write] = ()) -> dict[str, Saved]:
        await self._process.reach(Point.BEFORE_WRITE)
        saved = await self._runs.save(changes, records)
        self._history.written(records)  # They come first, since the changes rest on them.
        self._history.saved([change for change in changes if change.run.origin.id in saved])
        await self._process.reach(Point.AFTER_WRITE)
        return saved


class WatchedDatabase:
    """The pipeline takes its store of runs from the database, so an orchestrator is given this in its place."""

    def __init__(self, database: Database, process: Process, history: History) -> None:
        self._database = database
        self._process = process
        self._history = history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._database, name)

    def runs(self, namespace: str) -> WatchedRuns:
        return WatchedRuns(self._database.runs(namespace), self._process, self._history)
