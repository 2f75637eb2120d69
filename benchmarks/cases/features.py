"""One line for each feature, through the interface that users call. The rounds are short, so the figures are rough."""

import asyncio
import io
import itertools
import secrets
import statistics
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial

import uvloop

from benchmarks import workloads
from benchmarks.cases import feature_apps as apps
from benchmarks.load import IN_FLIGHT, PATIENCE, Load, check, expect, keep_busy
from benchmarks.orders import Order
from benchmarks.rig import Rig
from sagaflow import Client, Saga
from sagaflow.testing import explore

APPS = "benchmarks.cases.feature_apps"
WARM_UP_SECONDS, SECONDS = 0.2, 1.5
PAYLOAD_BYTES, THREADS = 100_000, 16

Work = Callable[[Client, int], Awaitable[object]]


class Meter:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.numbers = itertools.count()

    def load(self, work: Work, seconds: float, in_flight: int) -> Load:
        async def run() -> Load:
            async with self._rig.client() as client:
                turn = partial(work, client)
                await keep_busy(turn, self.numbers, WARM_UP_SECONDS * self._rig.scale, 1)
                return await keep_busy(turn, self.numbers, seconds * self._rig.scale, in_flight)

        return uvloop.run(run())

    def line(self, what: str, work: Work, many: int = IN_FLIGHT, unit: str = "in flight") -> None:
        alone, busy = self.load(work, SECONDS / 2, 1), self.load(work, SECONDS, many)
        p50 = 1000 * statistics.median(alone.latencies)
        print(f"  {what}: one at a time, p50 {p50:.1f} ms; {many} {unit}, {busy.rate:,.0f} sagas/s")


def features(rig: Rig) -> None:
    meter = Meter(rig)
    with rig.serving(f"{APPS}:app"):
        meter.line("async handlers, for comparison", _orders(workloads.order))
        meter.line("choreographed", _orders(workloads.chained_order))
        meter.line("one step, 100 KB in and 100 KB out", _echo, 32)
        meter.line("two steps behind one exclusive lock", _take_lock, 50)
        meter.line("two steps with a signal between", _signal)
        _sync_client(rig, meter)
        _events(rig)
    with rig.serving(f"{APPS}:plain"):
        meter.line("plain def handlers", _orders(workloads.order))
    _command_line(rig.another("cli"))
    print(f"  explore, one run: {'; '.join(uvloop.run(_explore(faults)) for faults in (1, 2))}")


def _orders(saga: Saga[Order]) -> Work:
    async def place(client: Client, number: int) -> None:
        check(number, await workloads.place(client, saga, Order(number=number)))

    return place


async def _echo(client: Client, number: int) -> None:
    text = secrets.token_hex(PAYLOAD_BYTES // 2)  # PostgreSQL would compress a repeated character away.
    run = await (await client.start(apps.echoing, text)).wait(PATIENCE)
    expect("Whether the payload came back whole", run.get(apps.echo) == text, True)


async def _take_lock(client: Client, number: int) -> None:
    run = await (await client.start(apps.locked, number)).wait(PATIENCE)
    expect("The number of runs inside the lock", run.get(apps.leave), 1)


async def _signal(client: Client, number: int) -> None:
    handle = await client.start(apps.signalled, Order(number=number))
    await handle.signal(apps.approval, number)
    run = await handle.wait(PATIENCE)
    expect("A signalled run's ending", (run.status, run.get(apps.approval)), ("completed", number))


def _sync_client(rig: Rig, meter: Meter) -> None:
    with rig.sync_client() as client, ThreadPoolExecutor(THREADS) as threads:

        def place(number: int) -> None:
            check(number, workloads.outcome_of(client.start(workloads.order, Order(number=number)).wait(PATIENCE)))

        meter.line(
            "SyncClient", lambda _, number: asyncio.wrap_future(threads.submit(place, number)), THREADS, "threads"
        )


def _events(rig: Rig) -> None:
    async def announce(numbers: range) -> None:
        async with rig.client() as client:
            await client.start_many(apps.announcing, numbers)

    times, heard = [], 0
    for count in (rig.scaled(100), rig.scaled(2_000)):
        began = time.perf_counter()
        uvloop.run(announce(range(heard, heard := heard + count)))
        rig.until("heard", heard, 0.05)
        times.append(f"{count:,} in {time.perf_counter() - began:.2f} s")
    expect("The number of events heard", rig.sql("SELECT count(DISTINCT number) FROM heard"), heard)
    print(f"  events, from a run's start to a subscriber's commit: {'; '.join(times)}")


def _command_line(rig: Rig) -> None:
    with rig.serving(f"{APPS}:app"):
        times, started = [], 0
        for count in (rig.scaled(100), rig.scaled(3_000)):
            times.append(f"{count:,} lines in {rig.start_from_file('order', count, f'--id-prefix={started}-'):.2f} s")
            rig.until("sagaflow.runs WHERE ended_at IS NOT NULL", started := started + count, 0.2)
        print(f"  start --from: {'; '.join(times)}")
        commands = {"--help": (), "list": (), "start": ("locked", "--input", "1", "--wait")}
        medians = {name: statistics.median(rig.time(name, *rest) for _ in range(3)) for name, rest in commands.items()}
    print(f"  a whole command: {'; '.join(f'{name} {1000 * took:.0f} ms' for name, took in medians.items())}")


async def _explore(faults: int) -> str:
    began = time.perf_counter()
    with redirect_stdout(io.StringIO()):  # It prints a summary of its own.
        found = await explore(workloads.empty, Order(number=1), faults=faults)
    expect("Whether the exploration was complete", found.complete, True)
    return f"faults={faults}, {found.schedules:,} schedules in {time.perf_counter() - began:.1f} s"
