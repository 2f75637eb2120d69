"""Requests that reach an orchestrator before the start of their run, which a caller has committed to an outbox."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from sagaflow.concurrency.outage import retry_while_unavailable
from sagaflow.core.definition.app import App
from sagaflow.core.engine.rules import Message
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Action, Query, Start
from sagaflow.process.environment import Resources
from sagaflow.store.outbox import Held

FIRST_WAIT, LONGEST_WAIT = 0.1, 60.0
MOST_DEFERRALS = 20
"""Together they last about twelve minutes."""


def may_be_early(message: Message) -> bool:
    if isinstance(message, Action):
        return bool(message.again or message.committed or message.then)
    return isinstance(message, Query) and bool(message.again)


class EarlyRequests:
    def __init__(self, app: App, resources: Resources) -> None:
        self._orchestrated = {saga.name for saga in app.newest_sagas() if not saga.plan.choreographed}
        self._outbox = resources.database.outbox(resources.namespace)
        self._clock = resources.clock

    async def hold_back(self, messages: Sequence[Message]) -> list[Message]:
        """Put the early ones in the outbox, which sends them again. Return the others, with each `then` unpacked."""
        ids = [message.id for message in messages if may_be_early(message)]
        unrecorded = await retry_while_unavailable(partial(self._outbox.unrecorded, ids))
        ready: list[Message] = []
        held: list[Held] = []
        for message in messages:
            if isinstance(message, Start) and not message.probe and message.saga in self._orchestrated:
                unrecorded.pop(message.id, None)  # What follows it is applied in the same change.
            is_early = may_be_early(message) and message.id in unrecorded
            if is_early and (row := self._defer(message, is_start_waiting=unrecorded[message.id])):
                held.append(row)
            elif isinstance(message, Action):
                ready += (replace(message, then=None, deferrals=0), *(message.then or ()))
            else:
                ready.append(message)
        if held:
            await retry_while_unavailable(partial(self._outbox.hold, held))
        return ready

    def _defer(self, message: Message, *, is_start_waiting: bool) -> Held | None:
        """A transaction's action also waits for a start that may be in another database, or at a first participant."""
        wait = FIRST_WAIT
        if isinstance(message, Action) and message.committed and message.deferrals < MOST_DEFERRALS:
            wait = min(FIRST_WAIT * 2**message.deferrals, LONGEST_WAIT)
            message = replace(message, deferrals=message.deferrals + 1)
        elif not is_start_waiting:
            return None
        return Held(message.saga, message.id, self._clock() + wait, wire.encode(message).decode())
