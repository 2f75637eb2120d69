"""The time, as the database has it. Stored times are compared across processes, so none trusts its own clock."""

import time
from collections.abc import Awaitable, Callable

from sagaflow.core.protocol.limits import CLOCK_TOLERANCE
from sagaflow.core.protocol.messages import Command, Reply
from sagaflow.logs import get_logger

SYNC_EVERY = 1.0
RESOLUTION = 0.002
"""SQLite gives the time in whole milliseconds."""
REMIND_EVERY = 60.0


class DatabaseClock:
    """Call it for seconds since 1970. It runs on the monotonic clock between syncs, so a call costs no query."""

    def __init__(self, read: Callable[[], Awaitable[float]]) -> None:
        self._read = read
        self._offset = time.time() - time.monotonic()
        self._reported: dict[str, float] = {}

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    async def sync(self) -> None:
        """Move only as far as the answer proves necessary, so that a slow answer does no harm."""
        asked = time.monotonic()
        now = await self._read()
        least, most = now - time.monotonic() - RESOLUTION, now - asked + RESOLUTION
        self._offset = min(max(self._offset, least), most)

    async def start(self) -> None:
        for _ in range(2):  # The first answer is imprecise, because it waits for a connection.
            await self.sync()
        if abs(ahead := time.time() - self()) > CLOCK_TOLERANCE:
            get_logger().warning(
                "this machine's clock differs from the database's, which is the one in use. Run NTP on both",
                seconds_ahead=round(ahead),
            )

    def check_sender(self, message: Command | Reply) -> None:
        """Report a message from the future. One from the past may only have waited, so each side checks the other."""
        now, step = self(), message.contract
        sent_at = message.sent_at or now
        if sent_at - now > CLOCK_TOLERANCE and now >= self._reported.get(step, 0):
            self._reported[step] = now + REMIND_EVERY
            get_logger().warning(
                "clocks disagree: a message's sender is ahead of this database. Run NTP on every database server",
                seconds_ahead=round(sent_at - now),
                saga=message.saga,
                step=step,
            )
