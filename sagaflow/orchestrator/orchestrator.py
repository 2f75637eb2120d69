"""The orchestrator's process role. It connects the pipeline to the sagas' queues, and polls for timers."""

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.definition.app import App
from sagaflow.core.definition.versions import compare
from sagaflow.core.engine.rules import Message
from sagaflow.core.protocol.messages import Reply
from sagaflow.orchestrator.choreography import find_old_start_queues, pause_if_going_back
from sagaflow.orchestrator.pipeline import Pipeline
from sagaflow.orchestrator.recovery import Recovery
from sagaflow.process import refusals
from sagaflow.process.environment import Environment
from sagaflow.process.queues import orchestrator_queues, step_queues
from sagaflow.process.retention import Pruner
from sagaflow.process.role import ProcessRole
from sagaflow.process.versions import find_orchestrated, refuse_changes
from sagaflow.transport.topology import QueueSpec

REPLY_PREFETCH = 128
REQUEST_PREFETCH = 32
"""Lower than that of replies, so that under load the runs that have begun finish before many more begin."""


class Orchestrator(ProcessRole):
    def __init__(self, app: App, environment: Environment) -> None:
        super().__init__(app, environment)
        self.pipeline = Pipeline(app, environment, self.publisher, self.work)
        self._recovery = Recovery(app, environment, self.pipeline, self.publisher)
        self._old_start_queues: list[QueueSpec] = []

    def queues(self) -> list[QueueSpec]:
        return list(dict.fromkeys([*orchestrator_queues(self.app, self.topology), *self._old_start_queues]))

    async def prepare(self) -> None:
        store = self.environment.database.runs(self.environment.namespace)
        refuse_changes(compare(self.app, await store.live(), await find_orchestrated(self.app, store)))
        self._old_start_queues = await find_old_start_queues(self.app, self.environment)
        await self.register(list(dict.fromkeys([*self.queues(), *step_queues(self.app, self.topology)])))

    async def start(self) -> None:
        await self._recovery.start(self.duties)
        await super().start()
        self.poll(self.pipeline.relay.publish_due)
        self.duties.every(refusals.POLL, self.pipeline.refusals.dead_letter_untold)

    async def listen(self, spec: QueueSpec) -> None:
        prefetch = REPLY_PREFETCH if spec.kind in ("replies", "hops") else REQUEST_PREFETCH
        on_envelopes = self._receive_old_starts if spec.kind == "starts" else self._receive
        await self.receiver.listen(spec.routes, on_envelopes, prefetch=prefetch)

    async def prune(self, pruner: Pruner) -> bool:
        return not self._recovery.is_asking and await pruner.prune_runs()

    async def wake(self) -> bool:
        return await self.pipeline.wake()

    async def drain(self) -> None:
        self._recovery.drain()
        await super().drain()
        await retry_while_unavailable(self.pipeline.relay.remove_confirmed)

    async def _receive(self, messages: list[Message], redelivered: bool) -> bool:
        for message in messages:
            if isinstance(message, Reply):
                self.publisher.learn_pace(message)
                self.environment.database_clock.check_sender(message)
        return await self._recovery.receive(messages)

    async def _receive_old_starts(self, starts: list[Message], redelivered: bool) -> bool:
        await pause_if_going_back(self.app, self.environment, starts)
        return await self._receive(starts, redelivered)
