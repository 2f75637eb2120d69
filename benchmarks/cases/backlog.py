"""Memory while a backlog of starts drains."""

import psutil
import uvloop

from benchmarks import report, usage
from benchmarks.load import expect, keep_busy
from benchmarks.orders import Order, is_refused
from benchmarks.rig import WAIT_SECONDS, Rig, Running
from benchmarks.workloads import order

APP = "benchmarks.workloads:empty"
STARTS, TARGET_MB = 100_000, 150
AT_ONCE = 10_000
"""With no orchestrator to answer it, each start takes three seconds to return."""
FLAT = 1.1
"""The second half of the drain may need this many times the memory of the first."""


def backlog(rig: Rig) -> None:
    count = rig.scaled(STARTS)
    with rig.serving(APP):
        pass  # They leave their queues behind.
    queued = uvloop.run(_queue_starts(rig, count))
    with rig.process("worker", APP) as worker, rig.process("orchestrator", APP) as orchestrator:
        samples: dict[Running, list[int]] = {orchestrator: [], worker: []}

        def sample() -> None:
            for process, sizes in samples.items():
                sizes.append(psutil.Process(process.child.pid).memory_info().rss // usage.MB)

        took = rig.until("sagaflow.runs WHERE ended_at IS NOT NULL", count, min(1, rig.scale), sample)
        refused = sum(map(is_refused, range(count)))
        for status, expected in (("completed", count - refused), ("compensated", refused)):
            found = rig.sql(f"SELECT count(*) FROM sagaflow.runs WHERE status = '{status}'")
            expect(f"The number of {status} runs", found, expected)
        print(f"  {count:,} starts, queued in {queued:.0f} s with nothing running, drained in {took:.0f} s")
        for process, sizes in samples.items():
            _show(process, sizes)


async def _queue_starts(rig: Rig, count: int) -> float:
    async with rig.client() as client:

        async def start(number: int) -> None:
            await client.start(order, Order(number=number), id=f"order-{number}")

        return (await keep_busy(start, iter(range(count)), WAIT_SECONDS, AT_ONCE)).seconds


def _show(process: Running, sizes: list[int]) -> None:
    cuts = [len(sizes) * quarter // 4 for quarter in range(5)]
    quarters = [max(sizes[cuts[n] : cuts[n + 1] + 1]) for n in range(4)]
    peak, flat = max(usage.peak_mb(process), *sizes), max(quarters[2:]) <= FLAT * max(quarters[:2])
    shape = f"{'flat' if flat else 'growing'} ({', '.join(map(str, quarters))} by quarter)"
    met = report.verdict(flat and peak < TARGET_MB)
    print(f"  {process.part}: peak {peak} MB, {shape}; under {TARGET_MB} MB and flat: {met}")
