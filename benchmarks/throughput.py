"""Runs the workloads through the public API, with client, orchestrator and worker as separate processes."""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import asyncpg
import psutil
import uvloop

from benchmarks.rig import Rig
from benchmarks.workloads import STEPS, Order, order
from sagaflow import Client


class Workload(NamedTuple):
    app: str
    in_flight: int
    sagas: int


WORKLOADS = {
    "empty": Workload("empty", 400, 10_000),
    "ledger": Workload("ledger", 400, 3_000),
    "batch": Workload("batch", 400, 6_000),
    "alone": Workload("empty", 1, 300),
}


class Round(NamedTuple):
    rate: float
    cpu_ms: dict[str, float]
    latencies: list[float]


def cpu_seconds() -> dict[str, float]:
    """CPU time of this process and of everything that it started, by part."""
    me, used = psutil.Process(), defaultdict[str, float](float)
    for process in [me, *me.children(recursive=True)]:
        try:
            name, words, times = process.name(), process.cmdline(), process.cpu_times()
        except psutil.Error:
            continue  # A PostgreSQL backend that has just ended. Its time passes to its parent.
        role = next((word for word in ("orchestrator", "worker") if word in words), None)
        part = "client" if process == me else "postgresql" if "postgres" in name else role or "rabbitmq"
        used[part] += sum(times[:2] if process == me else times[:4])
    return used


async def measure(client: Client, numbers: Iterator[int], sagas: int, in_flight: int) -> Round:
    todo, latencies = itertools.islice(numbers, sagas), []

    async def place_orders() -> None:
        for number in todo:
            placed, began = Order(number=number), time.perf_counter()
            run = await (await client.start(order, placed, id=f"order-{number}")).wait(120)
            latencies.append(time.perf_counter() - began)
            if run.status != ("compensated" if placed.refused else "completed") or run[STEPS[1]].number != number:
                raise SystemExit(f"Order {number} ended wrongly: {run}")

    before, began = cpu_seconds(), time.perf_counter()
    await asyncio.gather(*(place_orders() for _ in range(in_flight)))
    elapsed, after = time.perf_counter() - began, cpu_seconds()
    return Round(sagas / elapsed, {part: 1000 * (after[part] - before[part]) / sagas for part in after}, latencies)


async def run_workload(name: str, rig: Rig, rounds: int) -> list[Round]:
    workload, numbers = WORKLOADS[name], itertools.count()
    async with rig.client() as client:
        await measure(client, numbers, workload.sagas // 10, workload.in_flight)  # Warm-up.
        results = [await measure(client, numbers, workload.sagas, workload.in_flight) for _ in range(rounds)]
    if name in ("ledger", "batch"):
        expected = sum(4 if Order(number=number).refused else 3 for number in range(next(numbers)))
        connection = await asyncpg.connect(rig.database_url)
        booked = await connection.fetchval("SELECT sum(n) FROM ledger")
        await connection.close()
        if booked != expected:
            raise SystemExit(f"The ledger adds up to {booked}, not {expected}.")
    return results


def show(name: str, results: list[Round]) -> None:
    rates = sorted(result.rate for result in results)
    middle = next(result for result in results if result.rate == statistics.median_low(rates))
    parts = ", ".join(f"{part} {ms:.2f}" for part, ms in sorted(middle.cpu_ms.items()))
    print(f"{name}: {middle.rate:,.0f} sagas/s (rounds: {rates[0]:,.0f} to {rates[-1]:,.0f})")
    print(f"  {sum(middle.cpu_ms.values()):.2f} CPU-ms per saga ({parts})")
    if WORKLOADS[name].in_flight == 1:
        cuts = statistics.quantiles([1000 * time for result in results for time in result.latencies], n=100)
        print(f"  p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")


def run(name: str, rig: Rig, rounds: int) -> None:
    app = f"benchmarks.workloads:{WORKLOADS[name].app}"
    with rig.process("orchestrator", app), rig.process("worker", app):
        show(name, uvloop.run(run_workload(name, rig, rounds)))
