"""A schedule in which the sagas and the participants share one process, as under `sagaflow run`."""

from sagaflow.core.definition.participant import Handler
from sagaflow.testing.simulator.process import Point
from sagaflow.testing.trial import Trial


class TrialTogether(Trial):
    async def _start_processes(self) -> None:
        process = self._worker = self._orchestrator = await self._cluster.start_together()
        process.is_away = lambda contract: contract in self._silent or contract in self._foreign

    async def _replace_lost_process(self) -> bool:
        if self._worker.is_alive and not self._worker.pauses:
            return False
        self._frozen += self._worker.pauses
        await self._start_processes()
        return True

    def _after_commit(self, handler: Handler) -> set[Point]:
        """A transaction commits before its run moves. Any other outcome commits with the run and the next claim."""
        return {Point.BEFORE_WRITE if handler.transactional else Point.AFTER_WRITE, *super()._after_commit(handler)}
