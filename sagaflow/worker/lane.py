"""One queue's share of a worker, which keeps a slow step from starving the others."""

import asyncio
from collections import deque

from sagaflow.core.definition.participant import Handler
from sagaflow.worker.participant import RunningParticipant

QUICK = 0.05
"""Handlers that take less than this on average are sent their commands in packs."""


class Lane:
    def __init__(self, participant: RunningParticipant, handler: Handler | None, size: int) -> None:
        self.participant = participant
        self.handler = handler
        self.is_transactional = handler is not None and handler.transactional
        self.size = size
        self.is_quick = False
        self._free = size
        self._line: deque[Slot] = deque()
        self._average_seconds: float | None = None

    @property
    def has_room(self) -> bool:
        return self._free > 0

    @property
    def waiting(self) -> int:
        """How many commands are waiting for a slot."""
        return len(self._line)

    def request(self) -> "Slot":
        """Take a slot, or a place in the line for one. `async with` it waits for the slot, and then releases it."""
        slot = Slot(self)
        if self._free:
            self._free -= 1
        else:
            slot.turn = asyncio.get_running_loop().create_future()
            self._line.append(slot)
        return slot

    def release(self, slot: "Slot") -> None:
        if slot.turn:
            self._line.remove(slot)
        elif self._line:
            following = self._line.popleft()
            turn, following.turn = following.turn, None
            if turn and not turn.done():
                turn.set_result(None)
        else:
            self._free += 1

    def observe(self, seconds: float) -> None:
        """Note how long a call of the handler took."""
        average = self._average_seconds
        self._average_seconds = seconds if average is None else 0.9 * average + 0.1 * seconds
        self.is_quick = self._average_seconds < QUICK


class Slot:
    def __init__(self, lane: Lane) -> None:
        self.turn: asyncio.Future[None] | None = None
        """It is set while this is only a place in the line."""
        self._lane: Lane | None = lane

    def release(self) -> None:
        """A second call does nothing."""
        lane, self._lane = self._lane, None
        if lane:
            lane.release(self)

    async def __aenter__(self) -> None:
        if self.turn:
            try:
                await self.turn
            except asyncio.CancelledError:
                self.release()
                raise

    async def __aexit__(self, *_: object) -> None:
        self.release()
