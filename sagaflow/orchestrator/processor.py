"""Applying events to stored runs: one write for all of them, and messages only after it.

Conductors take no locks. Each computes from the run as it last saw it and writes by compare-and-set. One that
loses, or finds nothing to write, loads the run and computes again.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

from sagaflow.concurrency.batcher import isolate
from sagaflow.core.definition.app import App
from sagaflow.core.engine import rules
from sagaflow.core.engine.rules import Grant, Redelivery, RunInput, TransitionResult, Wake
from sagaflow.core.protocol.errors import Unavailable
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import ChildCommand, Envelope, Marker, Start
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, FINAL, MOVING
from sagaflow.process import tracing
from sagaflow.process.environment import Publisher, Resources
from sagaflow.store.runs import Change, RunStore, moves_locks

CACHE_SIZE = 4 << 20
"""In characters of journal. The objects take about five times as many bytes."""
QUARANTINE_FOR = 60.0
SOON = 60.0
"""A run that waits for longer than this, or for a lock, is not kept in memory."""
_CREATORS = (Start, ChildCommand)

Addressed: TypeAlias = tuple[str, RunInput]
"""A run's id, and an event for it."""
Sent: TypeAlias = list[Awaitable[None]]


class RunProcessor:
    """Call `apply` from one task at a time."""

    def __init__(self, app: App, resources: Resources, publisher: Publisher) -> None:
        self._sagas = app.sagas
        self._resources = resources
        self._publisher = publisher
        self._log = resources.log
        self._store = RunStore(resources.database, resources.namespace)
        self._versions = [(saga.name, saga.version) for saga in app.all_sagas()]
        self._locking = [(saga.name, saga.version) for saga in app.all_sagas() if saga.locks]
        self.locks_moved = False
        """Set when `grants` is worth calling. Whoever then calls it clears this."""
        self._cache = _Cache()
        self._unsure: set[str] = set()
        """Runs whose last write may have been committed, though it seemed to fail."""
        self._quarantined: dict[str, float] = {}
        """Runs that cannot be loaded or stored, with when to try again."""

    async def due(self, limit: int) -> list[Addressed]:
        now = self._resources.clock()
        self._quarantined = {id: until for id, until in self._quarantined.items() if until > now}
        due = await self._store.due(self._versions, now, limit + len(self._quarantined))
        return [*((id, Wake()) for id in due if id not in self._quarantined), *await self.grants(limit)]

    async def grants(self, limit: int) -> list[Addressed]:
        granted = await self._store.granted(self._locking, limit + len(self._quarantined)) if self._locking else ()
        return [(id, Grant(epoch)) for id, epoch in granted if id not in self._quarantined]

    async def apply(self, events: Iterable[Addressed]) -> Sent:
        """Commit, and start to send. If it raises `Unavailable`, call it again with the same events."""
        by_run: dict[str, list[RunInput]] = defaultdict(list)
        for id, event in events:
            by_run[id].append(event)
        for id in self._unsure.intersection(by_run):
            by_run[id].append(Redelivery())
        sent: Sent = []
        try:
            await isolate(partial(self._commit, sent), list(by_run.items()), partial(self._set_aside, sent))
        except Unavailable:
            self._unsure.update(by_run)
            raise
        self._unsure.difference_update(by_run)
        return sent

    async def _commit(self, sent: Sent, groups: Sequence[tuple[str, list[RunInput]]]) -> None:
        pending = dict(groups)
        # A start is taken to be new until the write says otherwise.
        to_load = {id for id, events in groups if id not in self._cache and not isinstance(events[0], _CREATORS)}
        while pending:
            known = {id: self._cache.take(id) for id in pending}
            if to_load:
                loaded = await self._store.load(to_load)
                known |= {id: (loaded[id].run, loaded[id].size) if id in loaded else (None, 0) for id in to_load}
            now, mint = self._resources.clock(), self._resources.mint
            turns = {
                id: rules.apply(self._sagas, known[id][0], events, now, "" if known[id][0] else mint())
                for id, events in pending.items()
            }
            changes = [
                Change(turn.run, turn.entry, old.head if (old := known[id][0]) else None)
                for id, turn in turns.items()
                if turn.changed and turn.run
            ]
            self.locks_moved |= any(map(moves_locks, changes))
            saved = await self._store.save(changes) if changes else {}
            messages: list[Envelope] = []
            for id, turn in turns.items():
                if id in saved or (id in to_load and not turn.changed):
                    del pending[id]
                    messages += turn.messages
                    sent += [self._publisher.dead_letter(envelope, reason) for envelope, reason in turn.rejected]
                    self._remember(turn, known[id][1] + saved.get(id, 0))
            sent += self._publisher.send(messages)
            to_load = set(pending)

    def _remember(self, turn: TransitionResult, size: int) -> None:
        if (run := turn.run) is None:
            return
        if run.head.status in MOVING and run.head.wake_at is not None and run.head.wake_at < run.head.updated_at + SOON:
            self._cache.put(run, size)
        for note in turn.entry.notes if turn.entry else ():
            if note.event == run.head.status and note.event in AT_REST:
                self._resources.observer.run_rested(run)
                if tracing.is_on():
                    tracing.rested(run)
            if note.event in FINAL:
                self._log.info(f"run {note.event}", run_id=run.origin.id, saga=run.origin.saga)
            elif note.event in ("stopped", "flagged"):
                self._log.warning(
                    f"run {note.event}",
                    run_id=run.origin.id,
                    saga=run.origin.saga,
                    step=note.step,
                    reason=note.text,
                    detail=run.head.failure and run.head.failure.message,
                )

    def _set_aside(self, sent: Sent, group: tuple[str, list[RunInput]], error: Exception) -> None:
        id, events = group
        self._log.error("run cannot be loaded or stored", run_id=id, exc_info=error)
        self._quarantined[id] = self._resources.clock() + QUARANTINE_FOR
        for event in events:
            if not isinstance(event, Wake | Redelivery | Grant | Marker):
                sent.append(
                    self._publisher.dead_letter(event, f"its run cannot be loaded or stored: {describe(error)}")
                )


class _Cache:
    """Moving runs as this process last saw them, so that a step costs the same however long the run is."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, tuple[RunState, int]] = OrderedDict()
        self._size = 0

    def __contains__(self, id: str) -> bool:
        return id in self._runs

    def take(self, id: str) -> tuple[RunState | None, int]:
        run, size = self._runs.pop(id, (None, 0))
        self._size -= size
        return run, size

    def put(self, run: RunState, size: int) -> None:
        self._runs[run.origin.id] = run, size
        self._size += size
        while self._size > CACHE_SIZE:
            self.take(next(iter(self._runs)))
