"""Long runs, large bursts and a full database. Each is measured once, and checks what it has done."""

import re
import secrets
import statistics
import time

import httpx
import uvloop

from benchmarks.load import WrongResult
from benchmarks.orders import Order
from benchmarks.report import verdict
from benchmarks.rig import Rig
from benchmarks.usage import peak_mb
from benchmarks.workloads import STEPS, idle
from sagaflow import App, Context, Participant, Saga, Step

APP = "benchmarks.cases.scale:app"
BURST, STOPPED, STORED = 100_000, 10_000, 1_000_000
GROWTH = 12


def _chain(steps: int) -> Saga[Order]:
    saga = Saga(f"steps-{steps}", Order)
    for number in range(steps):
        saga = saga.step(STEPS[0].named(f"step-{number}"))
    return saga


chains = {steps: _chain(steps) for steps in (100, 1000)}
fan = Saga("fan", Order).each(STEPS[0], lambda run: [Order(number=n) for n in range(run.input.number)])
limited = Saga("limited", Order).lock(lambda order: "all", limit=200).step(STEPS[0])
hasty = Saga("hasty", Order, deadline=5).step(STEPS[0])
read_page = Step("library.read", int, str, keep="it changes nothing")
reading = Saga("reading", Order).each(read_page, lambda run: range(run.input.number))
library = Participant("library")


@library.action(read_page)
async def page(number: int, ctx: Context) -> str:
    return secrets.token_hex(1000)


app = App(sagas=[*chains.values(), fan, reading, limited, hasty], participants=[idle, library])


def growth(rig: Rig) -> None:
    async def measure(saga: Saga[Order], number: int) -> float:
        times = []
        async with rig.client() as client:
            for _ in range(3):
                began = time.perf_counter()
                if (await (await client.start(saga, Order(number=number))).wait(120)).status != "completed":
                    raise WrongResult(f"A run of {saga.name} did not complete.")
                times.append(time.perf_counter() - began)
        return statistics.median(times)

    with rig.serving(APP):
        pairs = {
            "100 and 1,000 steps": [(chains[100], 0), (chains[1000], 0)],
            "100 and 1,000 items": [(fan, 100), (fan, 1000)],
            "1,000 and 10,000 items with results of 2 KB": [(reading, 1000), (reading, 10_000)],
        }
        for what, sizes in pairs.items():
            small, large = (uvloop.run(measure(*size)) for size in sizes)
            judged = f"{large / small:.1f}x; at most {GROWTH}x: {verdict(large / small <= GROWTH)}"
            print(f"  {what}: {1000 * small:.0f} and {1000 * large:.0f} ms, {judged}")


def burst(rig: Rig) -> None:
    count = max(rig.scaled(BURST), 400)
    with rig.process("orchestrator", APP) as orchestrator:
        took = rig.start_from_file(limited.name, count)
        rig.until("sagaflow.runs WHERE status = 'pending' AND wake_at IS NULL", count - 200)
        print(f"  start --from, {count:,} lines behind limit=200: {took:.0f} s; all but 200 pending, with no timer")
        with rig.process("worker", APP) as worker:
            took = rig.until("sagaflow.runs WHERE status = 'completed'", count)
            print(
                f"    drained in {took:.0f} s; peak MB: orchestrator {peak_mb(orchestrator)}, worker {peak_mb(worker)}"
            )


def repair(rig: Rig) -> None:
    count = rig.scaled(STOPPED)
    with rig.process("orchestrator", APP):
        rig.start_from_file(hasty.name, count)
        rig.until("sagaflow.runs WHERE status = 'stopped'", count)
        with rig.process("worker", APP):
            rig.until("sagaflow.inbox", count, 0.5)  # Its backlog comes first.
            took = rig.time("retry", "--reason", "deadline", "--yes")
            done = took + rig.until("sagaflow.runs WHERE status = 'completed'", count)
    print(f"  retry of {count:,} stopped runs: the command took {took:.1f} s, and all had completed after {done:.1f} s")


def stored(rig: Rig) -> None:
    count = max(rig.scaled(STORED), 10)
    with rig.serving(APP):
        rig.time("start", "fan", "--input", '{"number": 3}', "--id", "model", "--wait")
    # Copies of one real run, spread over the last day. They share its journal, which only a run's own page reads.
    columns = "namespace, uid, saga, version, revision, status, shape, head"
    copies = f"""INSERT INTO sagaflow.runs ({columns}, id, labels, started_at, ended_at)
        SELECT {columns}, 'run-' || n, jsonb_build_object('customer', 'c' || n % 50000),
            started_at - ({count} - n) * 0.0864, ended_at - ({count} - n) * 0.0864
        FROM sagaflow.runs, generate_series(1, {count}) AS n"""
    for statement in (copies, "VACUUM ANALYZE"):
        rig.sql(statement)
    print(f"  with {count:,} runs stored, in ms:")
    for words in (
        "--help",
        "list",
        "list --status stopped",
        "list --label customer=c7",
        "list --saga limited",
        "show run-5",
    ):
        print(f"    sagaflow {words}: {1000 * rig.time(*words.split()):.0f}")
    with rig.process("dashboard", "--http", "127.0.0.1:0") as dashboard:
        url = re.findall(r"http://[\d.:]+", dashboard.output())[0]
        for path in (
            "/audit",
            "/",
            "/runs",
            "/runs?status=stopped",
            "/runs?label=customer%3Dc7",
            "/run?id=run-5",
            "/queues",
        ):
            page = httpx.get(url + path, trust_env=False, timeout=60).raise_for_status()
            print(f"    dashboard {path}: {1000 * page.elapsed.total_seconds():.0f}")
