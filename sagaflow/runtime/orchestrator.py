"""The orchestrator: take every message that is ready, commit them together, publish, and only then ack."""

import asyncio
from collections.abc import Sequence
from itertools import chain

from sagaflow.core.app import App
from sagaflow.core.chain import needs_first_participant
from sagaflow.core.errors import DefinitionError
from sagaflow.core.messages import Reply, Start
from sagaflow.core.plan import Kind
from sagaflow.core.rules import Message, Redelivery
from sagaflow.core.versions import compare
from sagaflow.outage import persist
from sagaflow.runtime.batcher import Batcher
from sagaflow.runtime.conductor import Addressed, Conductor, Sent
from sagaflow.runtime.environment import Environment
from sagaflow.runtime.performer import defer_start
from sagaflow.runtime.role import Role
from sagaflow.store.runs import RunStore

BATCH = 512
PREFETCH = 128


class Orchestrator(Role):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(environment)
        self._app = app
        self._conductor = Conductor(app, environment, self.sender)
        self._batcher = Batcher(self.work, self._apply, limit=BATCH)

    async def start(self) -> None:
        live = await RunStore(self.environment.database, self.environment.namespace).live()
        if problems := [version.problem for version in compare(self._app, live) if version.is_changed]:
            raise DefinitionError("\n".join(problems))
        await super().start()

    async def listen(self) -> None:
        topology = self.topology
        for newest in self._app.newest_sagas():
            name, versions = newest.name, self._app.sagas[newest.name].values()
            steps = [step for saga in versions for step in saga.plan.steps if step.kind in (Kind.STEP, Kind.ROLLBACK)]
            for step in steps:
                await self.environment.transport.declare(topology.commands(step.contract, step.kind is Kind.ROLLBACK))
            follows = any(saga.plan.choreographed for saga in versions)
            for hops in (False, True) if follows else (False,):
                routes = [topology.markers(name, hops), *(topology.replies(name, s.contract, hops) for s in steps)]
                await self.receiver.listen(list(dict.fromkeys(routes)), self._receive, prefetch=PREFETCH)
            await self.receiver.listen([topology.requests(name)], self._receive, prefetch=PREFETCH // 4)
            if not newest.plan.choreographed:
                await self.listen_for_triggers(newest)
                # Clients that still have a choreographed version send their starts there, even once it is retired.
                if follows or await self.environment.transport.consumers(topology.starts(name)) is not None:
                    await self.receiver.listen([topology.starts(name)], self._receive_strays, prefetch=PREFETCH // 4)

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
            if isinstance(start, Start) and needs_first_participant(self._app.sagas, start):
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
