"""What the services' own tables say happened, against what each customer was told."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

from chaos.customers import PRICE, Customer
from chaos.stage import Stage, connect
from sagaflow import Status
from workers.contracts import Wholesale

ENDINGS = {Status.COMPLETED: "RunCompleted", Status.COMPENSATED: "RunCompensated"}
NAMED_BY_THE_DESIGN = "crashed"
"""The one stop that faults alone may cause: a command has lost its worker four times."""

FLAGS = {"runs that are flagged": """SELECT id FROM sagaflow.runs WHERE head LIKE '%"flags":["%'"""}
LEFTOVERS = {
    "locks that are still held": "SELECT key FROM sagaflow.locks",
    "runs that have not ended": "SELECT id FROM sagaflow.runs WHERE ended_at IS NULL",
}
BOOKS = {
    "stock that does not add up": """SELECT sku FROM stock LEFT JOIN reservations USING (sku)
        GROUP BY sku HAVING received <> available + coalesce(sum(quantity), 0)""",
    "items that were not reordered and expected once for each time that they sold out": """SELECT sku FROM (
            SELECT run_id, 1, 1 FROM trail WHERE what = 'sold out'
            UNION ALL SELECT sku, -1, 0 FROM purchases UNION ALL SELECT sku, 0, -1 FROM incoming
        ) AS books (sku, unbought, unexpected) GROUP BY sku HAVING sum(unbought) <> 0 OR sum(unexpected) <> 0""",
}


class Effect(NamedTuple):
    at: float
    what: str
    cents: int = 0


async def read_trail(stage: Stage) -> dict[str, list[Effect]]:
    async with connect(stage.workers_url) as connection:
        rows = [
            tuple(row) for row in await connection.fetch("SELECT run_id, at, what FROM trail WHERE what <> 'sold out'")
        ]
    with closing(sqlite3.connect(stage.fleet.gateway_path)) as gateway:
        rows += gateway.execute("SELECT run_id, at, what, cents FROM trail")
    trail = defaultdict(list)
    for id, *effect in sorted(rows, key=lambda row: row[1]):
        trail[id.partition("/")[0]].append(Effect(*effect))  # A child's effects are its parent's.
    return trail


async def find(url: str, checks: dict[str, str]) -> list[str]:
    """One line for each query that finds something."""
    async with connect(url) as connection:
        found = {what: await connection.fetch(query) for what, query in checks.items()}
    return [f"{len(rows)} {what}, such as {rows[0][0]}" for what, rows in found.items() if rows]


def story_of(effects: list[Effect]) -> list[str]:
    return [effect.what for effect in effects if effect.what not in ENDINGS.values()]


async def audit(stage: Stage, customers: Sequence[Customer], purges: Sequence[float]) -> list[str]:
    """One line for each thing that is lost, doubled, out of order or stuck."""
    trail = await read_trail(stage)
    problems = [*await find(stage.servers.database_url, LEFTOVERS | FLAGS), *await find(stage.workers_url, BOOKS)]
    async with connect(stage.servers.database_url) as connection:
        recorded = {row[0] for row in await connection.fetch("SELECT id FROM sagaflow.runs")}
    for who in customers:
        problems += [f"{who.id} ({who.saga.name}) {problem}" for problem in _check(who, trail[who.id])]
        # A choreography's record is made from its hops, so a purge of them all leaves only the participants' own.
        excused = who.saga.plan.choreographed and any(who.began < at for at in purges)
        if who.id not in recorded and not excused:
            problems.append(f"{who.id} was started, and has no run")
    problems += [f"{id} has effects, and nobody ordered it" for id in trail.keys() - {who.id for who in customers}]
    return [*problems, *_overlaps(customers, trail)]


def _check(who: Customer, effects: list[Effect]) -> Iterator[str]:
    for stop in who.stops:
        if not stop.failure or NAMED_BY_THE_DESIGN not in stop.failure.code:
            yield f"needed a person: {stop}"
    story = " ".join(story_of(effects))
    if (run := who.run) is None:
        yield f"is stuck after: {story}"
        return
    if (run.failure.code if run.failure else None) not in who.fails_with:
        yield f"should have ended with one of {who.fails_with}: {run}"
    if not is_whole(who, run.status, story.split()):
        yield f"is {run.status}, but its effects were: {story}"
    if (heard := [effect.what for effect in effects if effect.what in ENDINGS.values()]) != [ENDINGS[run.status]]:
        yield f"is {run.status}, but the subscriber heard {heard}"
    price = PRICE * sum(line.quantity for line in who.lines)
    if wrong := {effect.cents for effect in effects} - {0, price}:
        yield f"costs {price}, but the gateway moved {wrong}"


def is_whole(who: Customer, status: Status, story: list[str]) -> bool:
    """All done in order, or a beginning of that undone in reverse."""
    is_wholesale = isinstance(who.order, Wholesale)
    opening = ["open"] * is_wholesale + ["reserve"] * len(who.lines)
    begun = story[: next((n for n, what in enumerate(story) if what not in opening), len(story))]
    rest = story[len(begun) :]
    if status is Status.COMPLETED:
        return sorted(begun) == opening and rest == ["charge", "ship", "mail"]
    undone = ["reject"] * begun.count("open") + ["release"] * begun.count("reserve") + ["mail"] * is_wholesale
    if sorted(begun) == opening and rest == ["charge", "refund", *undone]:
        return True
    return rest == undone and all(begun.count(what) <= opening.count(what) for what in begun)


def _overlaps(customers: Sequence[Customer], trail: dict[str, list[Effect]]) -> Iterator[str]:
    spans = defaultdict(list)
    for who in customers:
        # An apology may come from a run that never got its lock, and an ending is heard after the lock has gone.
        if who.lock and (times := [each.at for each in trail[who.id] if each.what not in ("mail", *ENDINGS.values())]):
            spans[who.lock].append((times[0], times[-1], who.id))
    for lock, held in spans.items():
        for (_, until, first), (since, _, second) in pairwise(sorted(held)):
            if since < until:
                yield f'{first} and {second} both had the lock "{lock}"'
