"""Passing on starts that did not come from a client: those that events trigger, and those that must wait."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

from structlog.typing import FilteringBoundLogger

from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.triggers import start_for
from sagaflow.core.protocol.limits import describe
from sagaflow.core.protocol.messages import Event, Start
from sagaflow.core.protocol.secrets import hider
from sagaflow.process.error_reports import log_exception
from sagaflow.transport.publisher import Publisher
from sagaflow.transport.topology import Route

DEFER_START_FOR = 1.0


def trigger(
    saga: Saga[Any],
    events: Iterable[Event],
    publisher: Publisher,
    log: FilteringBoundLogger,
    route: Route | None = None,
) -> list[Awaitable[object]]:
    """Start a run for each event. One whose functions raise goes to dead letters."""
    starts, rejections = [], []
    for event in events:
        try:
            starts.append(start_for(saga, event))
        except BaseException as error:  # The functions are not async, so even a CancelledError is their own.
            hide = hider(event.data, frozenset().union(*(one.codec.secrets for one in saga.triggers.values())))
            log_exception(log, "saga's code raised", error, hide=hide, saga=saga.name, event_id=event.id)
            reason = f'saga "{saga.name}" cannot start on it: {describe(error)}'
            rejections.append(publisher.dead_letter(event, hide(reason) if hide else reason, route))
    return [*(publication.confirmed for publication in publisher.send(filter(None, starts))), *rejections]


async def defer_start(start: Start, log: FilteringBoundLogger) -> None:
    """Pause before a start goes back on the queue that it came from, so that it does not spin there."""
    log.warning(
        "start deferred: it needs a first participant that has its version",
        run_id=start.id,
        saga=start.saga,
        version=start.version,
    )
    await asyncio.sleep(DEFER_START_FOR)
