"""Deciding whether letting time pass can lead to anything new."""

import sys

from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import MOVING
from sagaflow.testing.simulator.cluster import Cluster


class RestDetector:
    """A parent asks for its children's status for ever, so its timers never run out.

    The cluster counts as at rest once those are the only timers, and each has fired with nothing coming of it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._progress: int | None = None
        self._all_asked_at = 0.0

    async def next_moment(self, progress: int) -> float | None:
        """Return the time to go on to, or None at rest. `progress` is any count that grows when something happens."""
        cluster = self._cluster
        if (at := await cluster.next_wake()) is None:
            return None
        if (polls := self._polls()) and not await self._has_parked_commands():
            if progress != self._progress:
                self._progress, self._all_asked_at = progress, max(polls)
            if at >= min(polls) > self._all_asked_at:
                return None
        return max(at, cluster.now)

    def _polls(self) -> list[float]:
        """The times at which parents next ask their children. It is empty if any run has another kind of timer."""
        polls = []
        for run in self._cluster.history.runs.values():
            head = run.head
            if head.wake_at is None:
                continue
            if head.ask_children_at:
                polls.append(head.ask_children_at)
                continue
            timed = [name for name, f in head.flights.items() if f.wake_at and (head.status in MOVING or f.settling)]
            if head.lock_until or (head.status in MOVING and head.expires_at and not (head.cancel or head.cause)):
                return []
            if any(kind_of(run, name) is not Kind.CHILD for name in timed):
                return []
            polls += [f.wake_at or 0 for name, f in head.flights.items() if kind_of(run, name) is Kind.CHILD]
        return polls

    async def _has_parked_commands(self) -> bool:
        contracts = [step.contract for owner in self._cluster.app.participants.values() for step in owner.steps]
        return bool(await self._cluster.inbox.due(contracts, sys.float_info.max, 1, 1))


def kind_of(run: RunState, name: str) -> Kind | None:
    step = run.origin.plan.find(name)
    return step.kind if step else None
