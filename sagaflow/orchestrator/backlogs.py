"""An orchestrator's knowledge of the queues of commands, which it pools with other orchestrators in the database.

No one of them sees every reply: they share each saga's replies, and other sagas may use the same step.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from sagaflow.core.engine.backlog import Backlog, News, Sighting, Tail, backlog_from, merge
from sagaflow.process.environment import Resources
from sagaflow.store.runs import BacklogRow

MAX_SKEW = 60.0
"""What is stored with a time this far ahead came from a wrong clock, and is dropped."""

_BACKLOG = TypeAdapter(Backlog)


class SharedBacklogs:
    def __init__(self, resources: Resources) -> None:
        self.known: dict[str, Backlog] = {}
        self._store = resources.database.runs(resources.namespace)
        self._clock = resources.clock
        self._revisions: dict[str, int] = {}
        self._unshared: set[str] = set()

    @property
    def has_news(self) -> bool:
        return bool(self._unshared)

    def add(self, news: Iterable[News]) -> None:
        by_queue: dict[str, list[Sighting | Tail]] = defaultdict(list)
        for queue, item in news:
            by_queue[queue].append(item)
        for queue, items in by_queue.items():
            self._merge(queue, backlog_from(items))
            self._unshared.add(queue)

    async def exchange(self) -> None:
        """Read what others have stored, and then store what is new. A write that loses is made the next time."""
        for queue, revision, json in await self._store.read_backlogs():
            if revision != self._revisions.get(queue):
                self._revisions[queue] = revision
                with suppress(ValidationError):  # A row that cannot be read must not stop every run's timers.
                    self._merge(queue, _BACKLOG.validate_json(json))
        sharing = {queue: self.known[queue] for queue in self._unshared}
        rows = [
            BacklogRow(queue, self._revisions.get(queue, 0) + 1, _BACKLOG.dump_json(backlog).decode())
            for queue, backlog in sharing.items()
        ]
        written = await self._store.write_backlogs(rows) if rows else set()
        self._revisions |= {row.queue: row.revision for row in rows if row.queue in written}
        self._unshared -= {queue for queue in written if self.known[queue] is sharing[queue]}

    def _merge(self, queue: str, more: Backlog) -> None:
        both = (self.known.get(queue, Backlog()), more)
        self.known[queue] = merge(*(Backlog() if self._is_from_the_future(one) else one for one in both))

    def _is_from_the_future(self, backlog: Backlog) -> bool:
        times = [backlog.reached, *(one.at for one in (*backlog.sightings[:1], backlog.tail) if one)]
        return max(times) > self._clock() + MAX_SKEW
