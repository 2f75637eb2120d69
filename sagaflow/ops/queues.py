"""Reports the backlog of each queue, and whether the queue has consumers."""

import time
from collections import Counter
from dataclasses import dataclass

from sagaflow.concurrency.tasks import at_most
from sagaflow.ops import dead_letters
from sagaflow.ops.console import Console
from sagaflow.transport.contract import Depth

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
    dead_letters: int
    warning: str | None


@dataclass(kw_only=True)
class Queues:
    queues: list[QueueHealth]
    dead_letters: int
    """The total number of dead letters. The counts for each queue cover only the first thousand."""


async def queue_health(console: Console, *, count_dead: bool = True) -> Queues:
    """Measure every known queue. With `count_dead`, also read the dead letters to count them by original queue."""
    waiting = {console.topology.commands(o.contract, o.urgent).queue: o for o in await console.admin.outstanding()}
    letters = await dead_letters.read(console) if count_dead else []
    dead = max(await dead_letters.count(console), len(letters))
    dead_by_queue, now, found = Counter(letter.queue for letter in letters), time.time(), []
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
            dead_letters=dead_by_queue[row.name],
            warning=None,
        )
        if health.consumers == 0 and (health.outstanding or health.ready):
            who = f'a worker for "{row.owner}"' if row.owner else f'an orchestrator for "{row.subject}"'
            health.warning = f"Work is waiting in {row.name} and nothing is consuming it. Start {who}."
        found.append(health)
    found.sort(key=lambda health: (health.participant is None, health.participant, health.subject, health.kind))
    return Queues(queues=found, dead_letters=dead)
