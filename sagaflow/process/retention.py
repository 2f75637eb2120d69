"""Deleting what is older than the retention period, a little at a time."""

from sagaflow.process.environment import Resources

PRUNE_EVERY = 60.0
BATCH = 500


class Pruner:
    """Each method is a duty, which returns True while there is more to do."""

    def __init__(self, resources: Resources, retention: float) -> None:
        self._store = resources.database.admin(resources.namespace)
        self._clock = resources.clock
        self._retention = retention
        self._watermark = 0.0

    def _cutoff(self) -> float:
        return self._clock() - self._retention

    async def prune_runs(self) -> bool:
        return await self._store.prune_runs(self._cutoff(), BATCH) == BATCH

    async def prune_inbox(self) -> bool:
        """Records go only below the watermark of the pass before, which every write in progress has by now seen."""
        if await self._store.prune_inbox(self._watermark, BATCH) == BATCH:
            return True
        await self._store.raise_watermark(watermark := self._cutoff())
        self._watermark = watermark
        return False
