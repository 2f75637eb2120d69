"""The orchestrators' database fails over to a real streaming standby, while every process stays up."""

import asyncio

import pytest

from chaos.proxy import Proxy
from tests.conftest import execute
from tests.deploy.replication import primary_and_standby
from tests.recovery.conftest import inbox_url
from tests.recovery.support import Split
from tests.site import Order, Site, saga, until

__all__ = ["inbox_url"]

RUNS = 120


@pytest.fixture
def pair():
    with primary_and_standby() as servers:
        yield servers


@pytest.fixture
async def failover(pair, inbox_url, site, tmp_path):
    async with Proxy(pair[0].url) as proxy:
        behind = await Site(site.stack, site.settings.broker_url, proxy.url, site.settings.namespace).open()
        split = Split(behind, inbox_url, tmp_path)
        processes = [await behind.run(saga()) for _ in range(2)] + [await split.shop_site.work(split.shop)]
        yield split, proxy
        for process in processes:
            await process.kill()


async def start_all(split, numbers):
    return await asyncio.gather(*(split.client.start(saga(), Order(n=n), id=str(n)) for n in numbers))


async def test_promotion_that_lost_commits_stops_the_runs_that_are_behind_and_repeats_no_effect(pair, failover):
    (primary, standby), (split, proxy) = pair, failover
    gate = split.shop.hold("b")
    await start_all(split, range(RUNS // 2))
    on_standby = Site(split.site.stack, split.site.settings.broker_url, standby.url, "unused")

    async def all_are_at_b():
        return len(await on_standby.sql("SELECT 1 FROM sagaflow.runs WHERE step = 'shop.b'")) == RUNS // 2

    await until(all_are_at_b)
    await asyncio.to_thread(execute, standby.url, "ALTER SYSTEM SET primary_conninfo = ''")
    await on_standby.sql("SELECT pg_reload_conf()")

    async def is_cut_off():
        return not await on_standby.sql("SELECT 1 FROM pg_stat_wal_receiver")

    await until(is_cut_off)
    gate.set()
    for handle in await start_all(split, range(RUNS)):
        assert (await handle.wait(30)).status == "completed"
    slow = split.shop.hold("a")
    await start_all(split, [RUNS])  # This one is in the orchestrators' caches, and its reply comes after the failover.
    await asyncio.to_thread(primary.kill)
    await asyncio.to_thread(standby.promote)
    proxy.lead_to(standby.url)

    await split.until_codes({str(n): "rewound" if n < RUNS // 2 else "lost" for n in range(RUNS)})
    slow.set()
    await start_all(split, range(RUNS + 1))
    assert (await split.cli("recover", "--yes", "--json")).json()["stopped"] == []
    await split.until_codes(dict.fromkeys(map(str, range(RUNS + 1)), "completed"))
    assert sorted(await split.effects()) == sorted("abc" * (RUNS + 1))
    assert not any(run["flags"] for run in (await split.cli("list", "--json", "--limit", "1000")).json())


async def test_switchover_that_lost_nothing_needs_no_person(pair, failover, caplog):
    (primary, standby), (split, proxy) = pair, failover
    handles = await start_all(split, range(RUNS))
    await asyncio.to_thread(primary.stop)
    await asyncio.to_thread(standby.promote)
    proxy.lead_to(standby.url)
    handles += await start_all(split, range(RUNS, 2 * RUNS))

    runs = [await handle.wait(30) for handle in handles]
    assert {(run.status, run.stops) for run in runs} == {("completed", 0)}
    assert sorted(await split.effects()) == sorted("abc" * 2 * RUNS)
    assert "asking participants" in caplog.text
    ((is_ok, text),) = await split.history_check()
    assert is_ok and "no run is behind after the promotion" in text
