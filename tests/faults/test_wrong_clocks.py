"""No result depends on a process's own clock. The tests skew it inside this process, and the database's stays right."""

import asyncio
import time

import asyncpg
import pytest

from sagaflow.core.engine import rules
from sagaflow.core.inbox import Record
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Start, key_of
from sagaflow.process import clock
from sagaflow.process.backends import connect
from sagaflow.store.inbox import Write
from sagaflow.store.outbox import Held
from sagaflow.store.runs import Change
from tests.cli.support import Deployment
from tests.dashboard.support import look, visitor
from tests.site import A, B, Order, Shop, blank, saga, until

YEAR = 365 * 86400
true_time = time.time


@pytest.fixture
def skew(monkeypatch):
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: true_time() + seconds)


async def open_database(site):
    database = connect(site.settings, may_embed=True).database
    await database.open()
    return database


async def test_results_and_what_people_see_are_by_the_databases_clock_wherever_the_machines_is(
    site, skew, tmp_path, logs
):
    shop, order = Shop(), blank().step(A).sleep(0.3).step(B)
    skew(YEAR)
    await site.run(order, shop)
    assert [line["seconds_ahead"] for line in logs if "machine's clock" in line["event"]] == [YEAR]
    began = true_time()
    handle = await site.client.start(order, Order(), id="one")
    await until(lambda: shop.done)
    skew(-YEAR)
    assert (await handle.wait(20)).status == "completed"
    assert true_time() - began >= 0.3
    assert all(began - 1 < note.at < true_time() + 1 for note in await site.history("one"))
    assert await site.sql("SELECT FROM sagaflow.watermarks WHERE pruned_before > $1", began - 89 * 86400) == []

    assert " s ago" in (await look(await visitor(site, authenticate=lambda request: "ada"), "/runs")).text
    skew(YEAR)
    with Deployment(tmp_path, site.settings.broker_url, site.settings.database_url) as terminal:
        for age, found in [("--newer-than", ["one"]), ("--older-than", [])]:
            arguments = ("list", "--json", "--namespace", site.settings.namespace, age, "1h")
            assert [run["id"] for run in (await asyncio.to_thread(terminal.cli, *arguments)).json()] == found


async def test_clock_follows_a_database_that_jumps_and_is_not_moved_by_a_slow_answer():
    ahead, delay = 3600, 0

    async def read():
        now = true_time() + ahead
        await asyncio.sleep(delay)
        return now

    now = clock.DatabaseClock(read)
    await now.sync()
    ahead = -3600
    await now.sync()
    error, delay = now() - time.monotonic(), 0.05
    await now.sync()
    assert now() == pytest.approx(true_time() - 3600, abs=1)
    assert now() == pytest.approx(time.monotonic() + error, abs=0.03)


@pytest.mark.embedded_too
async def test_what_a_clock_a_year_ahead_has_left_behind_is_brought_back(site):
    """It left a watermark, a run whose command was never sent, and a reserved start."""
    order, namespace, future = saga(steps=[A]), site.settings.namespace, true_time() + YEAR
    database = await open_database(site)
    left = rules.apply({"order": {1: order}}, None, [Start(saga="order", id="unsent", input={})], future, "u1")
    await database.runs(namespace).save([Change(left.run, left.entry)])
    start = wire.encode(Start(saga="order", id="reserved", input={})).decode()
    await database.outbox(namespace).hold([Held("order", "reserved", future, start)])
    if not site.settings.sqlite_file():
        await site.sql("ALTER TABLE sagaflow.watermarks DISABLE TRIGGER USER")
    await database.admin(namespace).raise_watermark(future)
    await database.close()

    began = true_time()
    await site.run(order, Shop())
    assert (await site.finish(order)).status == "completed"
    for id in ("unsent", "reserved"):
        await site.record_of(site.client.handle(order, id), "completed")
    ((watermark,),) = await site.sql(f"SELECT pruned_before FROM {site.table('watermarks')}")
    assert began - 1 < watermark < true_time() + 1


async def test_earlier_release_with_a_wrong_clock_can_neither_prune_nor_keep_a_lease_after_its_death(
    site, short_leases
):
    order, namespace, future = saga(steps=[A]), site.settings.namespace, true_time() + YEAR
    route = site.topology.commands(A.contract, False)
    database = (await site.run(order)).environment.database
    handle = await site.client.start(order, Order())
    (message,) = await site.take(route)
    (command,) = wire.decode(message.body)
    claimed = Record(revision=1, round=1, claim="dead", lease_until=future, wake_at=future, parked=command)
    await database.inbox(namespace).write([Write(key_of(command), A.contract, claimed, command.sent_at)])
    with pytest.raises(asyncpg.RaiseError, match="this process's clock is wrong"):
        await database.admin(namespace).raise_watermark(future)

    await site.run(Shop())
    await site.publish(route, message.body)
    assert (await handle.wait(20)).status == "completed"


@pytest.mark.parametrize("ahead", ["orchestrator", "worker"])
async def test_databases_whose_clocks_disagree_are_reported_once(site, ahead, logs):
    def an_hour_ahead(environment):
        environment.clock = lambda: environment.database_clock() + 3600

    order = saga(steps=[A])
    for role, part in [("orchestrator", order), ("worker", Shop())]:
        await site.run(part, prepare=an_hour_ahead if role == ahead else None)
    assert [(await site.finish(order)).status for _ in range(2)] == ["completed"] * 2
    (warning,) = [line for line in logs if "clocks disagree" in line["event"]]
    assert (warning["step"], warning["seconds_ahead"]) == ("shop.a", pytest.approx(3600, abs=30))
