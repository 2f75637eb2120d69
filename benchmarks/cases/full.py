"""The empty workload on a full store, against an empty one. The full store takes about 7 GB of temporary files."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import uvloop

from benchmarks import contest, lineup, report
from benchmarks.load import PATIENCE, check, expect
from benchmarks.orders import Order
from benchmarks.rig import Rig
from benchmarks.workloads import STEPS, idle, order, outcome_of
from sagaflow import App, Saga, Signal

APP = "benchmarks.cases.full:app"
FINISHED, WAITING, TARGET = 1_000_000, 100_000, 0.9
MODELS, DAY = 10, 86_400
TABLES = ("runs", "journal", "inbox")
AT_THE_WAIT = "sagaflow.runs WHERE ended_at IS NULL AND saga = 'held' AND awaiting IS NULL"

approval = Signal("approval")
held = Saga("held", Order).step(STEPS[0]).wait(approval, timeout=timedelta(days=30)).step(STEPS[1])
app = App(sagas=[order, held], participants=[idle])


def full(rig: Rig) -> None:
    finished, waiting, began = rig.scaled(FINISHED), rig.scaled(WAITING), time.perf_counter()
    with rig.serving(APP):
        uvloop.run(_run_models(rig))
        rig.until(AT_THE_WAIT, 1, 0.1)
    _copy_models(rig, finished, waiting)
    rows = {table: rig.sql(f"SELECT count(*) FROM sagaflow.{table}") for table in TABLES}
    expect("The number of stored runs", rows["runs"], finished + waiting + MODELS + 1)
    size = rig.sql("SELECT pg_size_pretty(pg_database_size(current_database()))")
    stored = f"{rows['journal']:,} journal and {rows['inbox']:,} inbox rows, {size}"
    print(
        f"  {finished:,} finished and {waiting:,} waiting runs, {stored}, made in {time.perf_counter() - began:.0f} s"
    )

    ours = lineup.sagaflow(APP, lineup.APART)
    entries = [(replace(ours, shape="empty store"), rig.another("empty")), (replace(ours, shape="full store"), rig)]
    on_empty, on_full = results = contest.hold(entries, contest.ROUNDS)
    expect(
        "The number of waiting runs",
        rig.sql(f"SELECT count(*) FROM {AT_THE_WAIT}"),
        waiting + 1,
    )
    with rig.serving(APP):
        uvloop.run(_use_copies(rig))
    report.show(results)
    ratio = on_full.rate / on_empty.rate
    print(f"  {ratio:.2f}x the rate on an empty store; at least {TARGET}x: {report.verdict(ratio >= TARGET)}")


async def _run_models(rig: Rig) -> None:
    async with rig.client() as client:
        for number in range(MODELS):
            handle = await client.start(order, Order(number=number), id=f"model-{number}")
            check(number, outcome_of(await handle.wait(PATIENCE)))
        await client.start(held, Order(number=0), id="model-held")


async def _use_copies(rig: Rig) -> None:
    """The copies are runs that sagaflow can read and move on, and not just ballast."""
    async with rig.client() as client:
        check(0, outcome_of(await client.handle(order, "order-0-finished").status()))
        handle = client.handle(held, "order-0-waiting")
        await handle.signal(approval)
        check(0, outcome_of(await handle.wait(PATIENCE)))


def _copy_models(rig: Rig, finished: int, waiting: int) -> None:
    """Copies of real runs. The finished ones span thirty days, and the waiting ones the day after those."""
    rig.sql("CREATE TABLE models AS SELECT * FROM sagaflow.runs")
    rig.sql("CREATE TABLE entries AS SELECT * FROM sagaflow.journal")
    rig.sql("CREATE TABLE records AS SELECT split_part(key, '/', 1) AS uid, * FROM sagaflow.inbox")
    rig.sql("ANALYZE")
    statements = [
        *_copies("finished", f"'model-' || n % {MODELS}", finished, 31 * DAY, 30 * DAY),
        *_copies("waiting", "'model-held'", waiting, DAY, DAY),
    ]
    with _no_page_images(rig), ThreadPoolExecutor(len(TABLES)) as threads:
        list(threads.map(rig.sql, statements))
    rig.sql("DROP TABLE models, entries, records")
    rig.sql("CHECKPOINT")


@contextmanager
def _no_page_images(rig: Rig) -> Iterator[None]:
    """They multiply what a bulk load writes. The measured rounds have them again."""
    rig.sql("ALTER SYSTEM SET full_page_writes = off")
    rig.sql("SELECT pg_reload_conf()")
    yield
    rig.sql("ALTER SYSTEM RESET full_page_writes")
    rig.sql("SELECT pg_reload_conf()")
    rig.until("pg_settings WHERE name = 'full_page_writes' AND setting = 'on'", 1, 0.1)


def _copies(kind: str, model: str, count: int, oldest: int, span: int) -> list[str]:
    # The ids fall between those of the measured runs, and a uid begins with its time, as a real one does.
    copies = f"""(
        SELECT models.*, age, 'order-' || n || '-{kind}' AS new_id,
            lpad(to_hex((1000 * (started_at - age))::bigint), 11, '0') || left(md5(n::text), 12) AS new_uid
        FROM generate_series(0, {count - 1}) AS n
        CROSS JOIN LATERAL (SELECT {oldest} - n::float8 * {span} / {count} AS age) AS ages
        JOIN models ON id = {model} OFFSET 0
    ) AS copies"""
    same = "namespace, saga, version, revision, status, step, wake_at, shape, awaiting"

    def renamed(column: str) -> str:
        return f"replace(replace({column}, uid, new_uid), id, new_id)"

    return [
        f"""INSERT INTO sagaflow.runs ({same}, id, uid, started_at, ended_at, head)
            SELECT {same}, new_id, new_uid, started_at - age, ended_at - age, {renamed("head")} FROM {copies}""",
        f"""INSERT INTO sagaflow.journal (uid, revision, entry)
            SELECT new_uid, entries.revision, {renamed("entry")} FROM {copies} JOIN entries USING (uid)""",
        f"""INSERT INTO sagaflow.inbox (key, namespace, contract, revision, sent_at, record)
            SELECT {renamed("key")}, records.namespace, contract, records.revision, sent_at - age, {renamed("record")}
            FROM {copies} JOIN records USING (uid)""",
    ]
