"""The orchestrator: take every message that is ready, commit them together, publish, and only then ack."""

import asyncio
from collections.abc import Sequence
from itertools import chain

from sagaflow.core.app import App
from sagaflow.core.messages import Action, Marker, Query, Reply, Start
from sagaflow.core.rules import Redelivery
from sagaflow.runtime.batcher import Batcher
from sagaflow.runtime.conductor import Addressed, Conductor, Sent
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.role import Role

BATCH = 512
PREFETCH = 128


class Orchestrator(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(environment)
        self._sagas = app.sagas
        self._conductor = Conductor(app, environment, self.sender)
        self._batcher = Batcher(self.work, self._apply, limit=BATCH)

    async def listen(self) -> None:
        topology = self.topology
        for name, versions in self._sagas.items():
            steps = [step for saga in versions.values() for step in saga.plan.steps]
            for step in steps:
                await self.environment.transport.declare(topology.commands(step.contract, False))
            replies = dict.fromkeys([topology.markers(name), *(topology.replies(name, s.contract) for s in steps)])
            await self.receiver.listen(list(replies), self._receive, prefetch=PREFETCH)
            await self.receiver.listen([topology.requests(name)], self._receive, prefetch=PREFETCH // 4)

    async def wake(self) -> bool:
        if events := await self._conductor.due(BATCH):
            await self._process(events)
        return len(events) >= BATCH

    async def _receive(self, envelopes: list[Start | Query | Action | Reply | Marker], redelivered: bool) -> bool:
        events: list[Addressed] = [(envelope.id, envelope) for envelope in envelopes]
        if redelivered:
            events += [(id, Redelivery()) for id in {envelope.id: None for envelope in envelopes}]
        for envelope in envelopes:
            if isinstance(envelope, Reply):
                self.sender.learn(envelope)
        await self._process(events)
        return True

    async def _process(self, events: Sequence[Addressed]) -> None:
        for publish in await self._batcher.submit(events, len(events)):
            await asyncio.shield(publish)  # The other deliveries of the batch wait for it too.

    async def _apply(self, batch: Sequence[Sequence[Addressed]]) -> list[Sent]:
        return [await self._conductor.apply(chain.from_iterable(batch))] * len(batch)
