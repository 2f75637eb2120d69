"""The overview page, which shows which runs are stopped, why, and what an operator can do about them."""

import asyncio
from collections import Counter
from typing import Any, NamedTuple

from starlette.responses import Response

from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.status import Status
from sagaflow.dashboard import plots
from sagaflow.dashboard.visit import Visit
from sagaflow.ops.console import Console
from sagaflow.ops.detail import Detail, detail
from sagaflow.store.admin import Standing
from sagaflow.store.runs import Filter, RunStore

WINDOWS = {"15m": 900, "1h": 3600, "6h": 6 * 3600, "24h": 24 * 3600}
MAX_EXAMPLES = 10
"""How many of the most common stop causes are shown with an example run. Each example costs two queries."""


class Cause(NamedTuple):
    group: Standing
    example: Detail | None


async def page(visit: Visit) -> Response:
    window, backend = visit.query.get("window", "15m"), visit.backend
    if window not in WINDOWS:
        raise InvalidInput(f"There is no window {window!r}. Choose from {', '.join(WINDOWS)}.")
    live, past, (queues, fault) = await asyncio.gather(
        backend.shared("live", _live),
        backend.shared(window, lambda console: _past(console, WINDOWS[window]), cost=WINDOWS[window] / WINDOWS["15m"]),
        backend.queues(),
    )
    return visit.render("overview", **live, **past, window=window, windows=WINDOWS, queues=queues, broker_fault=fault)


async def example_of(store: RunStore, wanted: Filter) -> Detail | None:
    """The newest run that matches."""
    found = await store.load(await store.find(wanted, 1))
    now = await store.now()
    return next((detail(stored, now) for stored in found.values()), None)


async def _live(console: Console) -> dict[str, Any]:
    counts, causes = Counter[str](), list[Cause]()
    for group in await console.admin.standing():
        counts[group.status] += group.runs
        if group.status == Status.STOPPED:
            wanted = Filter(saga=group.saga, status=group.status, reason=group.reason, step=group.step)
            causes.append(Cause(group, await example_of(console.runs, wanted) if len(causes) < MAX_EXAMPLES else None))
    return {"live": counts, "causes": causes}


async def _past(console: Console, seconds: float) -> dict[str, Any]:
    interval = seconds / plots.BARS
    # Align the window to a multiple of the interval, so that past bars keep their heights when the page refreshes.
    since = (await console.runs.now() // interval + 1) * interval - seconds
    rows = [row for row in await console.admin.ended(since, interval) if row.interval < plots.BARS]
    counts = Counter[str]()
    for row in rows:
        counts[row.status] += row.runs
    return {
        "ended": counts,
        "throughput": plots.throughput(rows, since, interval),
        "durations": plots.durations(rows, since, interval),
    }
