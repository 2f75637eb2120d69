"""The orchestrator: take every message that is ready, commit them together, publish, and only then ack."""

import asyncio
from collections.abc import Sequence
from itertools import chain

from sagaflow.concurrency.batcher import Batcher
from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.choreography.hops import needs_first_participant
from sagaflow.core.definition.app import App
from sagaflow.core.definition.versions import compare
from sagaflow.core.engine.rules import Message, Redelivery
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.messages import Reply, Start
from sagaflow.orchestrator.processor import Addressed, RunProcessor, Sent
from sagaflow.process.environment import Environment
from sagaflow.process.queues import orchestrator_queues, step_queues
from sagaflow.process.retention import Pruner
from sagaflow.process.role import ProcessRole
from sagaflow.process.triggers import defer_start
from sagaflow.store.runs import RunStore
from sagaflow.transport.topology import QueueSpec

BATCH = 512
PREFETCH = 128


class Orchestrator(ProcessRole):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(app, environment)
        self._processor = RunProcessor(app, environment, self.publisher)
        self._batcher = Batcher(self.work, self._apply, limit=BATCH)
        self._strays: list[QueueSpec] = []

    def queues(self) -> list[QueueSpec]:
        return list(dict.fromkeys([*orchestrator_queues(self.app, self.topology), *self._strays]))

    async def prepare(self) -> None:
        live = await RunStore(self.environment.database, self.environment.namespace).live()
        if problems := [version.problem for version in compare(self.app, live) if version.is_changed]:
            raise DefinitionError("\n".join(problems))
        for saga in self.app.newest_sagas():
            # Clients that still have a choreographed version send their starts there, even once it is retired.
            route = self.topology.starts(saga.name)
            depth = None if saga.plan.choreographed else await self.environment.transport.depth(route.queue)
            if depth and depth.ready is not None:
                self._strays.append(QueueSpec("starts", None, saga.name, (route,)))
        await self.register(list(dict.fromkeys([*self.queues(), *step_queues(self.app, self.topology)])))

    async def listen(self, spec: QueueSpec) -> None:
        prefetch = PREFETCH if spec.kind in ("replies", "hops") else PREFETCH // 4
        on_envelopes = self._receive_strays if spec.kind == "starts" else self._receive
        await self.receiver.listen(spec.routes, on_envelopes, prefetch=prefetch)

    async def prune(self, pruner: Pruner) -> bool:
        return await pruner.prune_runs()

    async def wake(self) -> bool:
        if events := await self._processor.due(BATCH):
            await self._process(events)
        return len(events) >= BATCH

    async def _receive(self, envelopes: list[Message], redelivered: bool) -> bool:
        events: list[Addressed] = [(envelope.id, envelope) for envelope in envelopes]
        if redelivered:
            events += [(id, Redelivery()) for id in {envelope.id: None for envelope in envelopes}]
        for envelope in envelopes:
            if isinstance(envelope, Reply):
                self.publisher.learn(envelope)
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
        sent = await self._processor.apply(chain.from_iterable(batch))
        if self._processor.locks_moved and not self.draining:
            self._processor.locks_moved = False
            self.work.spawn(self._pass_on_locks())
        return [sent] * len(batch)

    async def _pass_on_locks(self) -> None:
        """At once, so that a contended lock does not stand idle until the next poll."""
        if events := await retry_while_unavailable(lambda: self._processor.grants(BATCH)):
            await self._process(events)
