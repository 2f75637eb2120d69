"""Holding a saga's runs still, after the database may have gone back in time, until its participants have been asked.

Each delivery passes through here on its way to the pipeline. docs/recovery.md describes the whole exchange.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.definition.app import App
from sagaflow.core.definition.saga_parts import SagaParts
from sagaflow.core.engine.rules import Message
from sagaflow.core.protocol.evidence import INQUIRY_UID
from sagaflow.core.protocol.messages import ChildCommand, ChildReport, Marker, Reply
from sagaflow.orchestrator.inquiries import Inquiries
from sagaflow.orchestrator.lane import Interrupted
from sagaflow.orchestrator.pipeline import Pipeline
from sagaflow.process.environment import Environment
from sagaflow.process.eras import LOOK_EVERY, EraKeeper
from sagaflow.process.queues import commanded
from sagaflow.store.eras import in_use
from sagaflow.transport.publisher import Publisher

LOOK_WHILE_HELD = 0.05


class Recovery:
    def __init__(self, app: App, environment: Environment, pipeline: Pipeline, publisher: Publisher) -> None:
        self.is_asking = False
        """Whether a participant has yet to answer. A run that is pruned meanwhile would be taken for a lost one."""
        self._environment = environment
        self._pipeline = pipeline
        self._families = {
            name: {relative for saga in versions.values() for relative in _family(saga)}
            for name, versions in app.sagas.items()
        }
        contracts = {
            name: sorted({step.contract for saga in versions.values() for step in commanded(saga)})
            for name, versions in app.sagas.items()
        }
        store = environment.database.eras(environment.namespace)
        self._keeper = store and EraKeeper(environment, store, contracts)
        self._inquiries = store and Inquiries(environment, store, pipeline, publisher)
        self._eras: dict[str, float] = {}
        self._rewound_at: dict[str, float] = {}
        """The same, for the sagas that are not in their first era."""
        self._held: set[str] = set()
        self._looked, self._hurry = asyncio.Event(), asyncio.Event()
        self._is_draining = False

    async def start(self, duties: Tasks) -> None:
        if self._keeper:
            await self._look()
            duties.every(0, self._look_in_a_while)

    def drain(self) -> None:
        """Deliveries that are waiting are left for another process."""
        self._is_draining = True
        self._looked.set()

    async def _look_in_a_while(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_EVERY / 5 if self._held else LOOK_EVERY):
                await self._hurry.wait()
        await retry_while_unavailable(self._look)
        await asyncio.sleep(LOOK_WHILE_HELD)

    async def _look(self) -> None:
        assert self._keeper and self._inquiries
        self._hurry.clear()
        eras, now = await self._keeper.look(), self._environment.clock()
        holding = {name for name, era in in_use(eras).items() if era.holds_runs(now)}
        held = {name for name, family in self._families.items() if family & holding}
        for name in self._held - held:
            self._environment.log.info("the saga's runs go on", saga=name)
        self._eras, self._held = {name: eras[name].began_at for name in self._families}, held
        self._rewound_at = {name: began_at for name, began_at in self._eras.items() if eras[name].rewind}
        self._pipeline.set_eras(self._eras, held)
        self.is_asking = bool(asking := [eras[name] for name in self._families if eras[name].is_asking(now)])
        if not self._is_draining:
            self._looked.set()
            self._looked = asyncio.Event()
        for era in asking:
            await self._inquiries.ask_those_due(era)

    async def receive(self, messages: list[Message]) -> bool:
        """Apply the messages of one delivery. Return True once it can be acked, or False to leave it."""
        saga = messages[0].saga
        if answers := [m for m in messages if isinstance(m, Reply) and m.uid.startswith(INQUIRY_UID)]:
            messages = [message for message in messages if message not in answers]
            if self._inquiries:
                await asyncio.gather(*map(self._inquiries.take, answers))
            self._hurry.set()
        was_interrupted = False
        while True:
            if was_interrupted or saga in self._held:
                messages = await self._wait(saga, messages)
                if messages and saga in self._held:
                    return False
            if began_at := self._rewound_at.get(saga):
                messages = [message for message in messages if not _is_between_runs_before(message, began_at)]
            try:
                if messages:
                    await self._pipeline.receive(messages)
            except Interrupted:
                was_interrupted = True
            else:
                return True

    async def _wait(self, saga: str, messages: list[Message]) -> list[Message]:
        """Wait until the saga goes on or the process drains, and return the messages that are still to be applied.

        The participants' answers come by the reply queue, so nothing may wait in that one. Its messages are dropped,
        since each run repeats its calls afterwards. A reply from before this era may even tell of a lost commit.
        """
        began_at = self._eras[saga]
        messages = [m for m in messages if not (_is_repeated(m) and (getattr(m, "sent_at", None) or 0) < began_at)]
        # Another orchestrator may have seen the hold end already, and sent the commands that these answer.
        for _ in range(2) if messages else ():
            self._hurry.set()
            await self._looked.wait()
        if saga in self._held and not self._is_draining:
            messages = [message for message in messages if not _is_repeated(message)]
        while messages and saga in self._held and not self._is_draining:
            await self._looked.wait()
        return messages


def _is_repeated(message: Message) -> bool:
    """A choreography's replies come by another queue, and nobody would send them again."""
    return isinstance(message, Marker | ChildReport) or (isinstance(message, Reply) and not message.chained)


def _is_between_runs_before(message: Message, began_at: float) -> bool:
    """Whether it may come from a change of a parent or a child that is lost. If it does not, the parent asks again."""
    return isinstance(message, ChildCommand | ChildReport) and (message.sent_at or began_at) < began_at


def _family(saga: SagaParts) -> Iterator[str]:
    """The saga and its descendants, whose participants have the evidence of its calls to children."""
    yield saga.name
    for stage in saga.stages.values():
        if isinstance(stage.source, SagaParts):
            yield from _family(stage.source)
