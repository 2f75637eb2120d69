"""Publishing the outbox: the messages that changes of runs owe, and starts that callers commit with their own work."""

from collections.abc import Sequence
from functools import partial

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.definition.app import App
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Envelope
from sagaflow.process.environment import Environment, Resources
from sagaflow.process.role import ProcessRole
from sagaflow.transport.publisher import Publication, Publisher, all_confirmed

BATCH = 256
BATCH_BYTES = 8 << 20


class Relay:
    """A row is removed only once the broker has confirmed it. A message that is published twice does no harm."""

    def __init__(self, resources: Resources, publisher: Publisher, sagas: Sequence[str] | None) -> None:
        """With no sagas named, it publishes callers' starts of any saga."""
        self._store = resources.database.outbox(resources.namespace)
        self._clock = resources.clock
        self._publisher = publisher
        self._sagas = sagas
        self._confirmed: set[int] = set()

    def publish(self, rows: Sequence[tuple[int, Envelope]]) -> list[Publication]:
        """Try once to publish rows that this process has reserved. Any that fail become due again by themselves."""
        publications = self._publisher.try_send(message for _, message in rows)
        for publication in publications:
            ids = [rows[position][0] for position in publication.positions]
            publication.when_confirmed(partial(self._confirmed.update, ids))
        return publications

    async def remove_confirmed(self) -> None:
        if ids := list(self._confirmed):
            await self._store.remove(ids)
            self._confirmed.difference_update(ids)

    async def publish_due(self) -> bool:
        """Publish rows that no process has reserved. Return True if there may be more."""
        await self.remove_confirmed()
        rows = []
        for id, body in (taken := await self._store.take(self._sagas, self._clock(), BATCH, BATCH_BYTES)):
            for item in wire.decode(body.encode()):
                if isinstance(item, wire.Unreadable):
                    await self._publisher.dead_letter(item, item.reason)
                    self._confirmed.add(id)
                else:
                    rows.append((id, item))
        return await all_confirmed(self.publish(rows)) and bool(taken)


class StandaloneRelay(ProcessRole):
    """`sagaflow relay`, for a database that has no orchestrator."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(App(), environment)
        self._relay = Relay(environment, self.publisher, None)

    async def wake(self) -> bool:
        return await self._relay.publish_due()

    async def drain(self) -> None:
        await super().drain()
        await retry_while_unavailable(self._relay.remove_confirmed)
