"""What other ways of running the same saga cost, beside the plain one, and how much a run stores."""

import sys
from contextlib import nullcontext
from dataclasses import replace

from benchmarks import contest, report
from benchmarks.contest import Contestant, Result
from benchmarks.lineup import APART, APPS, CHOREOGRAPHED, sagaflow
from benchmarks.report import verdict
from benchmarks.rig import Rig

ADAPTERS = {"SQLAlchemy": "benchmarks.cases.sqlalchemy_app", "Django": "benchmarks.cases.django_app"}
STORED_RUNS, RUN_BYTES = 20_000, 3_000
CHOREOGRAPHED_RATE, ORCHESTRATORS_CPU, ADAPTER_CPU = 0.7, 1.25, 1.2


def corners(rig: Rig) -> None:
    field = [
        sagaflow(f"{APPS}:empty", APART),
        sagaflow(f"{APPS}:choreographed", CHOREOGRAPHED, "chained_order"),
        sagaflow(f"{APPS}:empty", "four orchestrators", processes=4),
        *(one for adapter in ADAPTERS.items() for one in _with_and_without_sagaflow(*adapter)),
    ]
    results = contest.hold([(each, rig.another(str(number))) for number, each in enumerate(field)], contest.ROUNDS)
    report.show(results)
    plain, choreographed, four, *pairs = results
    rate = choreographed.rate / plain.rate
    met = verdict(rate >= CHOREOGRAPHED_RATE)
    print(f"  choreographed: {rate:.2f}x the orchestrated rate; at least {CHOREOGRAPHED_RATE:g}x: {met}")
    _compare_cpu("four orchestrators, against one", four, [plain], ORCHESTRATORS_CPU)
    for library, adapted, bare in zip(ADAPTERS, pairs[::2], pairs[1::2], strict=True):
        _compare_cpu(f"{library}, against empty plus its transactions", adapted, [plain, bare], ADAPTER_CPU)


def _with_and_without_sagaflow(library: str, module: str) -> list[Contestant]:
    bare = [sys.executable, "-m", module]
    return [
        replace(sagaflow(f"{module}:app", f"ledger through {library}"), books=True),
        Contestant(library, "the same transactions", lambda _: nullcontext(bare), ("postgresql",), 8, books=True),
    ]


def _compare_cpu(what: str, result: Result, parts: list[Result], most: float) -> None:
    ratio = sum(result.median.cpu_ms.values()) / sum(sum(part.median.cpu_ms.values()) for part in parts)
    print(f"  {what}: {ratio:.2f}x the CPU; at most {most:g}x: {verdict(ratio <= most)}")


def storage(rig: Rig) -> None:
    runs = rig.scaled(STORED_RUNS)
    with rig.serving(f"{APPS}:empty"):
        rig.start_from_file("order", runs, "--id-prefix=order-", "--id-field=number")  # The ids of `empty`.
        rig.until("sagaflow.runs WHERE ended_at IS NOT NULL", runs)
    before = sum(_bytes_by_table(rig, runs).values())
    rig.sql("VACUUM FULL")
    tables = _bytes_by_table(rig, runs)
    after, parts = sum(tables.values()), ", ".join(f"{table} {size:,}" for table, size in tables.items())
    print(f"  {before:,} bytes for each of {runs:,} runs as they were written")
    print(f"  {after:,} after VACUUM FULL ({parts}); at most {RUN_BYTES:,}: {verdict(after <= RUN_BYTES)}")


def _bytes_by_table(rig: Rig, runs: int) -> dict[str, int]:
    """With indexes."""
    tables = ("runs", "journal", "inbox", "plans")
    return {table: rig.sql(f"SELECT pg_total_relation_size('sagaflow.{table}')") // runs for table in tables}
