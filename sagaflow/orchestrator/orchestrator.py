"""The orchestrator: take every message that is ready, commit them together, publish, and only then ack."""

import asyncio
from collections.abc import Sequence
from itertools import chain

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import persist
from sagaflow.core.choreography.hops import needs_first_participant
from sagaflow.core.definition.app import App
from sagaflow.core.definition.versions import compare
from sagaflow.core.engine.rules import Message, Redelivery
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.messages import Reply, Start
from sagaflow.orchestrator.processor import Addressed, Conductor, Sent
from sagaflow.process.environment import Environment
from sagaflow.process.queues import feeds_of_steps, orchestrator_feeds
from sagaflow.process.retention import Pruner
from sagaflow.process.role import Role
from sagaflow.process.triggers import defer_start
from sagaflow.store.runs import RunStore
from sagaflow.transport.topology import Feed

BATCH = 512
PREFETCH = 128


class Orchestrator(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(app, environment)
        self._conductor = Conductor(app, environment, self.sender)
        self._batcher = Batcher(self.work, self._apply, limit=BATCH)
        self._strays: list[Feed] = []

    def feeds(self) -> list[Feed]:
        return list(dict.fromkeys([*orchestrator_feeds(self.app, self.topology), *self._strays]))

    async def prepare(self) -> None:
        live = await RunStore(self.environment.database, self.environment.namespace).live()
        if problems := [version.problem for version in compare(self.app, live) if version.is_changed]:
            raise DefinitionError("\n".join(problems))
        for saga in self.app.newest_sagas():
            # Clients that still have a choreographed version send their starts there, even once it is retired.
            route = self.topology.starts(saga.name)
            depth = None if saga.plan.choreographed else await self.environment.transport.depth(route.queue)
            if depth and depth.ready is not None:
                self._strays.append(Feed("starts", None, saga.name, (route,)))
        await self.register(list(dict.fromkeys([*self.feeds(), *feeds_of_steps(self.app, self.topology)])))

    async def listen(self, feed: Feed) -> None:
        prefetch = PREFETCH if feed.kind in ("replies", "hops") else PREFETCH // 4
        handle = self._receive_strays if feed.kind == "starts" else self._receive
        await self.receiver.listen(feed.routes, handle, prefetch=prefetch)

    async def prune(self, pruner: Pruner) -> bool:
        return await pruner.prune_runs()

    async def wake(self) -> bool:
        if events := await self._conductor.due(BATCH):
            await self._process(events)
        return len(events) >= BATCH

    async def _receive(self, envelopes: list[Message], redelivered: bool) -> bool:
        events: list[Addressed] = [(envelope.id, envelope) for envelope in envelopes]
        if redelivered:
            events += [(id, Redelivery()) for id in {envelope.id: None for envelope in envelopes}]
        for envelope in envelopes:
            if isinstance(envelope, Reply):
                self.sender.learn(envelope)
        await self._process(events)
        return True

    async def _receive_strays(self, starts: list[Message], redelivered: bool) -> bool:
        for start in starts:
            if isinstance(start, Start) and needs_first_participant(self.app.sagas, start):
                await defer_start(start, self.environment.log)
                break
        return await self._receive(starts, redelivered)

    async def _process(self, events: Sequence[Addressed]) -> None:
        for publish in await self._batcher.submit(events, len(events)):
            await asyncio.shield(publish)  # The other deliveries of the batch wait for it too.

    async def _apply(self, batch: Sequence[Sequence[Addressed]]) -> list[Sent]:
        sent = await self._conductor.apply(chain.from_iterable(batch))
        if self._conductor.locks_moved and not self.draining:
            self._conductor.locks_moved = False
            self.work.spawn(self._pass_on_locks())
        return [sent] * len(batch)

    async def _pass_on_locks(self) -> None:
        """At once, so that a contended lock does not stand idle until the next poll."""
        if events := await persist(lambda: self._conductor.grants(BATCH)):
            await self._process(events)
