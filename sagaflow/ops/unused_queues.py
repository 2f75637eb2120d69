"""Finds and removes the queues of subscriptions, triggers, steps and sagas that are no longer deployed."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from sagaflow.core.definition.app import App
from sagaflow.core.inbox import Record
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.errors import NotFound, Refused
from sagaflow.core.protocol.messages import Event
from sagaflow.core.protocol.status import Outcome
from sagaflow.ops.audit import audited
from sagaflow.ops.console import Console
from sagaflow.ops.runs import counted
from sagaflow.process.queues import all_queues
from sagaflow.store.admin import QueueRow
from sagaflow.store.inbox import Write

RECORDS_AT_ONCE = 32
"""A record can hold a megabyte of payload or more."""


@dataclass
class UnusedQueue:
    """A queue that may be removed, and what would be lost with it."""

    queue: str
    messages: int
    unfinished: int
    """Commands or events that have left the queue and wait in the inbox, mostly for a retry."""

    @property
    def is_empty(self) -> bool:
        return not (self.messages or self.unfinished)

    @property
    def contents(self) -> str:
        return f"{counted(self.messages, 'message')} and {counted(self.unfinished, 'unfinished call')}"


async def find_unused(console: Console, app: App) -> list[UnusedQueue]:
    """The queues of the app's own participants and sagas that nothing needs any more."""
    used, found = _used_by(console, app), []
    for row in await console.admin.queues():
        if row.name not in used and _speaks_for(app, row):
            with suppress(Refused):
                found.append(await _check_idle(console, app, row))
    return found


async def check_removable(console: Console, app: App, queue: str, *, retired: bool) -> UnusedQueue:
    """Raises `Refused` if the queue is or may be needed. `retired`: its participant or saga is gone for good."""
    row = await _row_of(console, queue)
    if queue in _used_by(console, app):
        raise Refused(f'The app still uses queue {queue}, for "{row.subject}". Deploy a release without that first.')
    if not (retired or _speaks_for(app, row)):
        owner = f'participant "{row.owner}"' if row.kind in ("do", "undo", "events") else f'saga "{row.subject}"'
        raise Refused(
            f"Queue {queue} belongs to {owner}, so this app cannot tell whether it is needed. "
            "Give the app that runs it. If it is gone for good, add --retired."
        )
    return await _check_idle(console, app, row)


async def remove(console: Console, app: App, queue: str, *, retired: bool, by: str, why: str | None) -> UnusedQueue:
    """Delete the queue and its record, and return what was lost. If this is interrupted, it can be run again."""
    # A consumer may have started while a person was deciding.
    lost, row = await check_removable(console, app, queue, retired=retired), await _row_of(console, queue)
    done = UnusedQueue(queue, 0, 0)
    async with audited(console, f"remove queue {queue}", by, why, lambda: f"dropped {done.contents}"):
        await console.transport.delete(queue)
        done.messages = lost.messages
        async for records in _parked(console, row):
            await _unpark(console, row.subject, records)
            done.unfinished += _count_unfinished(records)
        await console.admin.unregister(queue)
    return done


async def _row_of(console: Console, queue: str) -> QueueRow:
    for row in await console.admin.queues():
        if row.name == queue:
            return row
    raise NotFound(
        f"Queue {queue} is not on record in this database and namespace. Take its name from `sagaflow doctor` or "
        "`sagaflow queues --json`. A subscription's queue is on record in the database of its worker."
    )


def _used_by(console: Console, app: App) -> set[str]:
    # Old clients may send to the start queue of a saga that used to be choreographed, and orchestrators empty it.
    starts = {console.topology.starts(saga).queue for saga in app.sagas}
    return starts | {spec.routes[0].queue for spec in all_queues(app, console.topology)}


def _speaks_for(app: App, row: QueueRow) -> bool:
    """Whether the app would have this queue if it were in use. Any other queue may belong to another service."""
    if row.owner:
        return row.owner in app.participants and row.kind != "starts"
    # A worker's app lists only choreographed versions, so it knows nothing of the orchestrator's triggers.
    return any(not saga.plan.choreographed for saga in app.sagas.get(row.subject, {}).values())


async def _check_idle(console: Console, app: App, row: QueueRow) -> UnusedQueue:
    """Raises `Refused` if a process consumes the queue or a run depends on it."""
    depth = await console.transport.depth(row.name)
    if depth and depth.consumers is None:
        raise Refused(f"This broker user may not look at queue {row.name}. Use the operator's URL.")
    if depth and depth.consumers:
        raise Refused(
            f"Queue {row.name} has {counted(depth.consumers, 'consumer')}. "
            f'Stop or upgrade every process that still has "{row.subject}".'
        )
    if row.kind in ("do", "undo"):
        if commands := sum(one.commands for one in await console.admin.outstanding() if one.contract == row.subject):
            raise Refused(
                f'Queue {row.name} is needed: runs wait for {counted(commands, "command")} of step "{row.subject}". '
                "Deploy a worker that has the step, or abandon those runs."
            )
    elif row.kind not in ("events", "triggers"):
        known, live = app.sagas.get(row.subject, {}), await console.runs.live()
        if runs := sum(one.runs for one in live if one.saga == row.subject and one.version not in known):
            raise Refused(
                f'Queue {row.name} is needed: saga "{row.subject}" has {counted(runs, "live run")}. '
                "Let them end, or abandon them, under an orchestrator that has the saga."
            )
    unfinished = 0
    async for records in _parked(console, row):
        # Until it is published, the record is all there is of a choreography's next step.
        if ids := [one.parked.id for one in records.values() if one.parked and one.parked.hop and one.hop]:
            raise Refused(
                f'Queue {row.name} is needed: step "{row.subject}" has yet to pass on choreographed run "{ids[0]}". '
                "Run a worker that has the step until it has done so."
            )
        unfinished += _count_unfinished(records)
    return UnusedQueue(row.name, (depth and depth.ready) or 0, unfinished)


async def _parked(console: Console, row: QueueRow) -> AsyncIterator[dict[str, Record]]:
    """The inbox records that wait for a worker with this handler, by key. A step's go with its `do` queue."""
    keys = await console.admin.parked_keys(row.subject) if row.kind in ("do", "events") else []
    inbox = console.database.inbox(console.settings.namespace)
    for first in range(0, len(keys), RECORDS_AT_ONCE):
        batch = keys[first : first + RECORDS_AT_ONCE]
        yield {key: record for key, (record, _) in zip(batch, await inbox.read(batch), strict=True) if record.parked}


def _count_unfinished(records: dict[str, Record]) -> int:
    return sum(record.outcome is not Outcome.DONE for record in records.values())


async def _unpark(console: Console, contract: str, records: dict[str, Record]) -> None:
    """Clear the timers, which no worker would look at again. The records then filter duplicates until they are pruned.

    The events that a finished call still owes are published first, because its handler has committed.
    """
    writes = []
    for key, record in records.items():
        for event in (message for message in record.onward or () if isinstance(message, Event)):
            await console.transport.publish(console.topology.route(event), wire.encode(event))
        cleared = replace(record, revision=record.revision + 1, parked=None, wake_at=None, copy_acked=None)
        writes.append(Write(key, contract, cleared))
    await console.database.inbox(console.settings.namespace).write(writes)
