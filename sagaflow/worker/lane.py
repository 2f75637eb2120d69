"""One queue's share of a worker, which keeps a slow step from starving the others."""

import asyncio

from sagaflow.worker.participant import RunningParticipant

QUICK = 0.05
"""Handlers that take less than this on average are sent their commands in packs."""


class Lane:
    """`async with lane:` takes one of its slots."""

    def __init__(self, participant: RunningParticipant, size: int) -> None:
        self.participant = participant
        self.size = size
        self.waiting = 0
        """How many commands are waiting for a slot."""
        self._slots = asyncio.Semaphore(size)
        self._average_seconds: float | None = None

    async def __aenter__(self) -> None:
        self.waiting += 1
        try:
            await self._slots.acquire()
        finally:
            self.waiting -= 1

    async def __aexit__(self, *_: object) -> None:
        self._slots.release()

    def observe(self, seconds: float) -> None:
        """Note how long a call of the handler took."""
        average = self._average_seconds
        self._average_seconds = seconds if average is None else 0.9 * average + 0.1 * seconds

    @property
    def is_quick(self) -> bool:
        return self._average_seconds is not None and self._average_seconds < QUICK
