"""Publishing the outbox: the messages that changes of runs owe, and what callers commit with their own work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TypeGuard

from msgspec.structs import replace

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.definition.app import App
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Action, Envelope
from sagaflow.process.environment import Environment, Resources
from sagaflow.process.role import ProcessRole
from sagaflow.transport.publisher import Publication, Publisher, all_confirmed

BATCH = 256
BATCH_BYTES = 8 << 20
ACTIONS, ACTIONS_BYTES = 1000, 4 << 20
"""How many of callers' actions are read at once. One run's travel as one envelope, which must fit in a message."""


class Relay:
    """A row is removed only once the broker has confirmed it. A message that is published twice does no harm."""

    def __init__(self, resources: Resources, publisher: Publisher, sagas: Sequence[str] | None) -> None:
        """With no sagas named, it publishes callers' rows for any saga."""
        self._store = resources.database.outbox(resources.namespace)
        self._clock = resources.clock
        self._publisher = publisher
        self._sagas = sagas
        self._confirmed: set[int] = set()

    def publish(
        self, rows: Sequence[tuple[int, Envelope]], merged: Mapping[int, Sequence[int]] | None = None
    ) -> list[Publication]:
        """Try once to publish rows that this process has reserved. Any that fail become due again by themselves.

        `merged` has, for the id of a row, those of the other rows that its envelope includes.
        """
        publications = self._publisher.try_send(message for _, message in rows)
        for publication in publications:
            ids = [rows[position][0] for position in publication.positions]
            ids += [other for id in ids for other in merged.get(id, ())] if merged else ()
            publication.when_confirmed(partial(self._confirmed.update, ids))
        return publications

    async def remove_confirmed(self) -> None:
        if ids := list(self._confirmed):
            await self._store.remove(ids)
            self._confirmed.difference_update(ids)

    async def publish_due(self) -> bool:
        """Publish rows that no process has reserved. Return True if there may be more."""
        await self.remove_confirmed()
        rows: list[tuple[int, Envelope]] = []
        acted_on: set[str] = set()
        for id, body in (taken := await self._store.take(self._sagas, self._clock(), BATCH, BATCH_BYTES)):
            for item in wire.decode(body.encode()):
                if isinstance(item, wire.Unreadable):
                    await self._publisher.dead_letter(item, item.reason)
                    self._confirmed.add(id)
                elif _is_callers_action(item):
                    acted_on.add(item.id)
                else:
                    rows.append((id, item))
        is_confirmed = True
        while rows or acted_on:
            actions, merged = await self._next_actions(acted_on) if acted_on else ([], {})
            is_confirmed &= await all_confirmed(self.publish([*rows, *actions], merged))
            rows = []
        return is_confirmed and bool(taken)

    async def _next_actions(self, runs: set[str]) -> tuple[list[tuple[int, Action]], dict[int, list[int]]]:
        """Remove some runs from the set, and return the arguments of `publish` for all their actions.

        Another relay may have reserved some of those rows. Both then send them all, which does no harm.
        """
        found = await self._store.about(list(runs), ACTIONS, ACTIONS_BYTES)
        if len(found) > 1:
            found.popitem()  # The last run's rows may have been cut short.
        runs.difference_update(found or runs.copy())
        groups: dict[tuple[str, str], dict[int, Action]] = defaultdict(dict)
        for id, body in chain.from_iterable(found.values()):
            for item in wire.decode(body.encode()):
                if _is_callers_action(item):
                    groups[item.saga, item.id][id] = item
        actions, merged = [], {}
        for group in groups.values():
            (id, first), *later = group.items()
            actions.append((id, replace(first, then=[action for _, action in later] or None)))
            merged[id] = [other for other, _ in later]
        return actions, merged


def _is_callers_action(message: object) -> TypeGuard[Action]:
    """One that an orchestrator has deferred is in a row of that orchestrator's."""
    return isinstance(message, Action) and bool(message.committed) and not message.deferrals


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
