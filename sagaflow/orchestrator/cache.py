"""Runs as this process last saw them, so that a step usually needs no read, however long its run is."""

from collections import OrderedDict

from sagaflow.core.protocol.status import FINAL, MOVING
from sagaflow.store.runs import SizedRun

LONG_RUN = 16
"""A run with more revisions than this is long, since reading it again for each would take quadratic time. So is one
that would fill half the room for short runs."""
SHORT_RUNS_BYTES = 4 << 20
LONG_RUNS_BYTES = 32 << 20
RUN_BYTES = 1500
"""Both limits count the length of journals, and this much for each run. The objects take up to five times as much."""
LONG_RUNS_KEPT = 16
"""This many long runs stay, whatever their size."""
SOON = 60.0
"""A short run is kept only if its next timer is this near, which means that it expects a reply."""
FORGET_AFTER = 600.0
"""A run that has not changed for this long is dropped. Another orchestrator may have finished it."""


class RunCache:
    """Short and long runs have separate room, so that a burst of short ones does not push out the long ones."""

    def __init__(self) -> None:
        self._short = _LeastRecentlyUsed(SHORT_RUNS_BYTES, always_kept=0)
        self._long = _LeastRecentlyUsed(LONG_RUNS_BYTES, always_kept=LONG_RUNS_KEPT)

    def get(self, id: str) -> SizedRun | None:
        return self._short.runs.get(id) or self._long.runs.get(id)

    def put(self, id: str, found: SizedRun | None) -> None:
        """Replace the run's copy, or drop it if the run is unlikely to be needed soon."""
        self._short.drop(id)
        self._long.drop(id)
        if found is None or found.run.damage or (head := found.run.head).status in FINAL:
            return
        if found.run.revision > LONG_RUN or found.size > SHORT_RUNS_BYTES // 2:
            self._long.add(id, found)
        elif head.status in MOVING and head.wake_at is not None and head.wake_at < head.updated_at + SOON:
            self._short.add(id, found)

    def forget_idle(self, now: float) -> None:
        for runs in (self._short, self._long):
            while (oldest := next(iter(runs.runs.values()), None)) and oldest.run.head.updated_at < now - FORGET_AFTER:
                runs.drop(oldest.run.origin.id)


class _LeastRecentlyUsed:
    def __init__(self, max_bytes: int, *, always_kept: int) -> None:
        self.runs: OrderedDict[str, SizedRun] = OrderedDict()
        self._room = max_bytes
        self._always_kept = always_kept

    def add(self, id: str, found: SizedRun) -> None:
        self.runs[id] = found
        self._room -= found.size + RUN_BYTES
        while self._room < 0 and len(self.runs) > self._always_kept:
            self.drop(next(iter(self.runs)))

    def drop(self, id: str) -> None:
        if found := self.runs.pop(id, None):
            self._room += found.size + RUN_BYTES
