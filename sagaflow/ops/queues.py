"""Reports the backlog of each queue, and whether the queue has consumers."""

from collections import Counter
from dataclasses import dataclass

from sagaflow.concurrency.tasks import at_most
from sagaflow.ops import dead_letters
from sagaflow.ops.console import Console
from sagaflow.transport.contract import Depth

ANY_APP = "MODULE:APP"
"""Stands for the app in a suggested command."""
MEASURE_CONCURRENCY = 8
"""How many queues are measured concurrently. Each measurement takes a channel and three round trips."""


@dataclass(kw_only=True)
class QueueHealth:
    queue: str
    kind: str
    participant: str | None
    """None for the orchestrator's queues."""
    subject: str
    """The name of the step, subscription or saga that the queue serves."""
    outstanding: int | None
    """Commands with no outcome yet: queued, running or waiting for a retry. A message may hold many."""
    oldest_seconds: float | None
    ready: int | None
    """Messages that no consumer has taken. None if the queue is missing, or this user may not look."""
    consumers: int | None
    dead_letters: int | None
    warning: str | None


@dataclass(kw_only=True)
class Queues:
    queues: list[QueueHealth]
    dead_letters: int | None
    """The total, or None if this user may not look. The counts for each queue cover only the first thousand."""


async def queue_health(console: Console, *, count_dead: bool = True, last: Queues | None = None) -> Queues:
    """Measure every known queue. With `count_dead`, also read the dead letters to count them by original queue.

    Reading them is work for the broker, so the counts in `last` are used again if their total has not changed.
    """
    waiting = {console.topology.commands(o.contract, o.urgent).queue: o for o in await console.admin.outstanding()}
    dead, dead_by_queue = await dead_letters.count(console), Counter[str]()
    if last and last.dead_letters == dead:
        dead_by_queue.update({queue.queue: queue.dead_letters or 0 for queue in last.queues})
    elif count_dead and dead is not None:
        dead_by_queue.update(letter.queue for letter in await dead_letters.read(console))
        dead = max(dead, dead_by_queue.total())
    now, found = await console.runs.now(), []
    rows = await console.admin.queues()
    depths: dict[str, Depth | None] = {}

    async def measure(queue: str) -> None:
        depths[queue] = await console.transport.depth(queue)

    await at_most(MEASURE_CONCURRENCY, measure, [row.name for row in rows])
    for row in rows:
        depth, work = depths[row.name], waiting.get(row.name)
        if depth is None and work is None:
            continue  # The queue belonged to a step or saga that has been removed.
        health = QueueHealth(
            queue=row.name,
            kind=row.kind,
            participant=row.owner,
            subject=row.subject,
            outstanding=(work.commands if work else 0) if row.kind in ("do", "undo") else None,
            oldest_seconds=max(now - work.oldest, 0) if work else None,
            ready=depth.ready if depth else None,
            consumers=depth.consumers if depth else 0,
            dead_letters=None if dead is None else dead_by_queue[row.name],
            warning=None,
        )
        found.append(health)
    running = {_consumer_of(health) for health in found if health.consumers}
    for health in found:
        if health.consumers == 0 and (health.outstanding or health.ready):
            health.warning = _warning(health, is_running=_consumer_of(health) in running)
    found.sort(key=lambda health: (health.participant is None, health.participant, health.subject, health.kind))
    return Queues(queues=found, dead_letters=dead)


def removal_command(queue: str) -> str:
    return f"sagaflow remove-queue {ANY_APP} {queue}"


def _consumer_of(health: QueueHealth) -> str:
    return f'a worker for "{health.participant}"' if health.participant else f'an orchestrator for "{health.subject}"'


def _warning(health: QueueHealth, *, is_running: bool) -> str:
    """`is_running`: the process that would consume this queue is consuming others, so starting it would not help."""
    who, remove = _consumer_of(health), removal_command(health.queue)
    if not is_running:
        retire = "" if health.outstanding else f" If that is gone for good, run `{remove} --retired`."
        return f"Work is waiting in {health.queue} and nothing is consuming it. Start {who}.{retire}"
    handler = {"events": "subscription", "do": "step", "undo": "step", "triggers": "trigger"}.get(health.kind, "saga")
    problem = f"Work is waiting in {health.queue}, and {who} is running without that {handler}."
    if health.outstanding:
        return f"{problem} Deploy a release that has it, or abandon the runs that wait for it."
    return f"{problem} If the {handler} was removed, the queue is unused: run `{remove}`. If it is new, deploy it."
