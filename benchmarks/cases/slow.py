"""Whether slow steps spread over all worker processes, even where a step used to be quick and is being packed."""

import asyncio
import os
import time
from collections import Counter

import uvloop

from benchmarks.load import PATIENCE, expect
from benchmarks.rig import Rig
from sagaflow import App, Client, Context, Participant, Saga, Step
from sagaflow.process.environment import CONCURRENCY

APP = "benchmarks.cases.slow:app"
PROCESSES, SLOW_SECONDS, WAVES, QUICK_RUNS = 8, 1.0, 10, 3_000
SLOTS = PROCESSES * CONCURRENCY

nap = Step("bench.nap", float, int, keep="it only waits")
napping = Saga("napping", float).step(nap)
sleeper = Participant("bench")
app = App(sagas=[napping], participants=[sleeper])


@sleeper.action(nap)
async def take_nap(seconds: float, ctx: Context) -> int:
    if seconds:
        await asyncio.sleep(seconds)
    return os.getpid()


def slow(rig: Rig) -> None:
    # Each child logs "ready" too, but only their parent lists the processes.
    workers = rig.process("worker", APP, "--processes", str(PROCESSES), ready='"processes"')
    with rig.process("orchestrator", APP), workers:
        print(f"  {SLOW_SECONDS:g} s steps on {PROCESSES} worker processes, each running {CONCURRENCY} at once")
        uvloop.run(_measure(rig))


async def _measure(rig: Rig) -> None:
    async with rig.client() as client:
        for history, quick_runs in (("always slow", 0), ("quick before", rig.scaled(QUICK_RUNS))):
            for waves in (1, rig.scaled(WAVES)):
                await _burst(client, 0.0, quick_runs)
                count, began = waves * SLOTS, time.perf_counter()
                shares = await _burst(client, SLOW_SECONDS, count)
                took, ideal = time.perf_counter() - began, waves * SLOW_SECONDS
                spread = f"{len(shares)} processes ran {min(shares.values())} to {max(shares.values())} each"
                print(
                    f"  {history}, {count:,} starts: {took:.1f} s, {took / ideal:.2f}x the ideal {ideal:g} s; {spread}"
                )


async def _burst(client: Client, seconds: float, count: int) -> Counter[int]:
    """Returns how many steps each process ran."""
    handles = await client.start_many(napping, [seconds] * count)
    runs = await asyncio.gather(*(handle.wait(PATIENCE) for handle in handles))
    expect("The number of completed runs", sum(run.status == "completed" for run in runs), count)
    return Counter(run[nap] for run in runs)
