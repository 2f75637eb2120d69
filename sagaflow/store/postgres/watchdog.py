"""Noticing connections that have gone silent, whatever their driver.

A client cannot tell a slow statement from a dead connection, and TCP keepalives are answered by any proxy on the way.
So when a statement has had no answer for a while, the watchdog asks the server, on a new connection, whether it is
still working on it. A connection is cut only when the server has said no several times.
"""

import asyncio
import contextvars
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from sagaflow.concurrency.outage import report_outage, still_down
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.store import faults
from sagaflow.store.database import Stale
from sagaflow.store.sql.statements import Row, statement
from sagaflow.store.sql.transactions import IDLE_TIMEOUT

LOOK_EVERY = 3.0
LOOKS = 3
"""One look is not enough, because an answer may be on its way."""


def new_mark() -> int:
    """The number of the advisory lock by which a connection's transactions can be found, even behind a pooler."""
    return secrets.randbits(62) + 1


class Watch:
    """What is known about a connection while it is in use. Its driver calls `asked` and `answered`."""

    def __init__(self, cut: Callable[[], object] | None = None, *, pid: int = 0, mark: int = 0) -> None:
        self.cut = cut
        """Closes the connection, so that whatever waits on it fails. None if it is not to be closed."""
        self.pid, self.mark = pid, mark
        self.waiting_since: float | None = None
        self.misses = 0
        """How many looks in a row have found that the server is not working on what the client waits for."""
        self.problem: str | None = None
        """An outage that has been seen on this connection."""
        self._answered_at = time.monotonic()
        self._was_idle = False

    def asked(self) -> None:
        now = time.monotonic()
        self._was_idle |= self.waiting_since is None and now - self._answered_at >= IDLE_TIMEOUT
        self.waiting_since, self.misses = now, 0

    def answered(self, error: BaseException | None = None) -> None:
        self.waiting_since, self._answered_at = None, time.monotonic()
        if error is not None and faults.is_disk_fault(error):
            self.problem = describe(error)

    def lost(self, database: str) -> Exception:
        """The error for a handler whose connection has gone."""
        if self._was_idle or time.monotonic() - self._answered_at >= IDLE_TIMEOUT:
            return Stale(f"the transaction was lost, probably because it was idle for {IDLE_TIMEOUT} s")
        return faults.unavailable(database, self.problem or "the connection of a handler's transaction was lost")


class Watchdog:
    def __init__(self, ask: Callable[[str], Awaitable[Sequence[Row]]]) -> None:
        """`ask` runs a query on a new connection, in bounded time, or else raises `Unavailable`."""
        self._ask = ask
        self._watches: set[Watch] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        """The loop on which a look is scheduled or under way."""
        self._looking: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        self._watches.add(watch)
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop = loop
            self._schedule()
        try:
            yield
        finally:
            self._watches.discard(watch)
            if self._looking and not self._watches:
                self._looking.cancel()

    def _schedule(self, _: object = None) -> None:
        self._looking = None
        if self._loop and self._watches:
            self._loop.call_later(LOOK_EVERY, self._wake, context=contextvars.Context())
        else:
            self._loop = None

    def _wake(self) -> None:
        if self._overdue():
            self._looking = asyncio.create_task(self._look_until_answered())
            self._looking.add_done_callback(self._schedule)
        else:
            self._schedule()

    def _overdue(self) -> dict[Watch, float]:
        before = time.monotonic() - LOOK_EVERY
        return {one: since for one in self._watches if (since := one.waiting_since) is not None and since <= before}

    async def _look_until_answered(self) -> None:
        """Nothing is cut while the server cannot be asked: the statement may be live, and no replacement would work."""
        has_failed = False
        while overdue := self._overdue():
            with still_down(has_failed):
                try:
                    return await self._look(overdue)
                except Unavailable as error:
                    report_outage(error)
                    has_failed = True
            with still_down():
                await asyncio.sleep(LOOK_EVERY / 4)

    async def _look(self, overdue: dict[Watch, float]) -> None:
        values = [f"({n}, {one.pid}, {one.mark}, {one.misses + 1 >= LOOKS})" for n, one in enumerate(overdue)]
        rows = await self._ask(statement("postgres", "end_silent_backends").format(", ".join(values), LOOK_EVERY))
        working = {row[0] for row in rows if row[1]}
        for number, (watch, since) in enumerate(overdue.items()):
            if watch in self._watches and watch.waiting_since == since:
                watch.misses = 0 if number in working else watch.misses + 1
                if watch.misses >= LOOKS and watch.cut:
                    watch.problem = "a connection went silent, and was closed"
                    watch.cut()
