"""Publishing the starts that callers have committed to a database's outbox."""

import asyncio
from collections.abc import Sequence

from sagaflow.core.definition.app import App
from sagaflow.core.protocol import wire
from sagaflow.process.environment import Environment
from sagaflow.process.role import ProcessRole
from sagaflow.store.outbox import OutboxStore

BATCH = 256


class Relay(ProcessRole):
    """A row is deleted only once the broker has confirmed it. Any start that is sent twice is the same run."""

    def __init__(self, environment: Environment, sagas: Sequence[str] | None) -> None:
        super().__init__(App(), environment)
        self._sagas = sagas
        self._store = OutboxStore(environment.database, environment.namespace)

    async def wake(self) -> bool:
        if not (rows := await self._store.take(self._sagas, self.environment.clock(), BATCH)):
            return False
        items = [item for _, body in rows for item in wire.decode(body.encode())]
        unreadable = [item for item in items if isinstance(item, wire.Unreadable)]
        await asyncio.gather(
            *self.publisher.send(item for item in items if not isinstance(item, wire.Unreadable)),
            *(self.publisher.dead_letter_body(item.body, self.topology.dead, item.reason) for item in unreadable),
        )
        await self._store.remove([id for id, _ in rows])
        return len(rows) == BATCH
