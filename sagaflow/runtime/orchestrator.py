"""The orchestrator: apply every event that is ready, commit them in one write, publish, and only then ack.

Orchestrators share queues and take no locks. Each computes from the run as it last saw it and writes by
compare-and-set. One that loses, or finds nothing to write, loads the run and computes again.
"""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from sagaflow.core import rules
from sagaflow.core.app import App
from sagaflow.core.errors import Unavailable
from sagaflow.core.limits import describe
from sagaflow.core.messages import Action, Envelope, Marker, Query, Reply, Start
from sagaflow.core.rules import Event, Redelivery, Transition, Wake
from sagaflow.core.state import AT_REST, FINAL, RunState
from sagaflow.runtime.batcher import Batcher, isolate
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.role import Role
from sagaflow.store.runs import RunStore

BATCH = 512
PREFETCH = 128
CACHE_SIZE = 8 << 20
"""In characters of journal. The objects take about five times as many bytes."""
SHUN_FOR = 60.0

_Addressed: TypeAlias = tuple[str, Event]
_Sent: TypeAlias = list[asyncio.Future[None]]
_ALARMING = {"stopped": "run stopped", "flagged": "run flagged"}


class Orchestrator(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(environment)
        self._sagas = app.sagas
        self._store = RunStore(environment.database, environment.namespace)
        self._batcher = Batcher(self.work, self._apply_batch, limit=BATCH)
        self._cache = _Cache()
        self._unsure: set[str] = set()
        """Runs whose last write may have been committed, though it seemed to fail."""
        self._shunned: dict[str, float] = {}
        """Runs that cannot be loaded or stored, with when to try again."""

    async def listen(self) -> None:
        topology = self.environment.topology
        for name, versions in self._sagas.items():
            steps = [step for saga in versions.values() for step in saga.plan.steps]
            replies = dict.fromkeys([topology.markers(name), *(topology.replies(name, s.contract) for s in steps)])
            await self.receiver.listen(list(replies), self._receive, prefetch=PREFETCH)
            await self.receiver.listen([topology.requests(name)], self._receive, prefetch=PREFETCH // 4)

    async def wake(self) -> bool:
        now = self.environment.clock()
        self._shunned = {id: until for id, until in self._shunned.items() if until > now}
        versions = [(name, version) for name, versions in self._sagas.items() for version in versions]
        due = await self._store.due(versions, now, BATCH + len(self._shunned))
        if events := [(id, Wake()) for id in due if id not in self._shunned]:
            await self._process(events)
        return len(events) >= BATCH

    async def _receive(self, envelopes: list[Start | Query | Action | Reply | Marker], redelivered: bool) -> bool:
        events: list[_Addressed] = [(envelope.id, envelope) for envelope in envelopes]
        if redelivered:
            events += [(id, Redelivery()) for id in {envelope.id: None for envelope in envelopes}]
        for envelope in envelopes:
            if isinstance(envelope, Reply):
                self.sender.learn(envelope)
        await self._process(events)
        return True

    async def _process(self, events: Sequence[_Addressed]) -> None:
        if sent := await self._batcher.submit(events, len(events)):
            await asyncio.wait(sent)
            for publish in sent:
                publish.result()

    async def _apply_batch(self, batch: Sequence[Sequence[_Addressed]]) -> list[_Sent]:
        by_run: dict[str, list[Event]] = defaultdict(list)
        for events in batch:
            for id, event in events:
                by_run[id].append(event)
        for id in self._unsure.intersection(by_run):
            by_run[id].append(Redelivery())
        sent: _Sent = []
        try:
            await isolate(partial(self._commit, sent), list(by_run.items()), partial(self._set_aside, sent))
        except Unavailable:
            self._unsure.update(by_run)
            raise
        self._unsure.difference_update(by_run)
        return [sent] * len(batch)

    async def _commit(self, sent: _Sent, groups: Sequence[tuple[str, list[Event]]]) -> None:
        pending = dict(groups)
        # A start is taken to be new until the write says otherwise.
        to_load = {id for id, events in groups if id not in self._cache and not isinstance(events[0], Start)}
        while pending:
            known = {id: self._cache.take(id) for id in pending}
            if to_load:
                loaded = await self._store.load(to_load)
                known |= {id: (loaded[id].run, loaded[id].size) if id in loaded else (None, 0) for id in to_load}
            now, mint = self.environment.clock(), self.environment.mint
            turns = {
                id: rules.apply(self._sagas, known[id][0], events, now, "" if known[id][0] else mint())
                for id, events in pending.items()
            }
            changes = [(turn.run, turn.entry) for turn in turns.values() if turn.changed and turn.run]
            saved = await self._store.save(changes) if changes else {}
            messages: list[Envelope] = []
            for id, turn in turns.items():
                if id in saved or (id in to_load and not turn.changed):
                    del pending[id]
                    messages += turn.messages
                    self._follow_up(sent, turn, known[id][1] + saved.get(id, 0))
            sent += self.sender.send_all(messages)
            to_load = set(pending)

    def _follow_up(self, sent: _Sent, turn: Transition, size: int) -> None:
        for start, reason in turn.rejected:
            sent.append(self.work.spawn(self.bury(start, reason)))
        if (run := turn.run) is None:
            return
        if run.head.status not in AT_REST:
            self._cache.put(run, size)
        for note in turn.entry.notes if turn.entry else ():
            if note.event in FINAL:
                self.log.info(f"run {note.event}", run_id=run.origin.id, saga=run.origin.saga)
            elif event := _ALARMING.get(note.event):
                detail = run.head.failure and run.head.failure.message
                self.log.warning(
                    event, run_id=run.origin.id, saga=run.origin.saga, step=note.step, reason=note.text, detail=detail
                )

    def _set_aside(self, sent: _Sent, group: tuple[str, list[Event]], error: Exception) -> None:
        id, events = group
        self.log.error("run cannot be loaded or stored", run_id=id, exc_info=error)
        self._shunned[id] = self.environment.clock() + SHUN_FOR
        for event in events:
            if not isinstance(event, Wake | Redelivery | Marker):
                sent.append(self.work.spawn(self.bury(event, f"its run cannot be loaded or stored: {describe(error)}")))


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
