"""Locks hold across sagas, orchestrators and crashes."""

import asyncio
import random

from chaos.proxy import Proxy
from sagaflow import Failed
from tests.site import A, B, Order, Shop, blank, raises, until


def keys(order):
    return order.text.split()


async def test_no_two_runs_share_a_key_while_orchestrators_die_and_connections_are_cut(site):
    shop, dice, holders, clashes = Shop(transactional=True), random.Random(5), {}, []
    sagas = [blank(name).lock(keys).lock(lambda order: "all", limit=4).step(A).step(B) for name in ("one", "two")]

    def enter(cmd, ctx):
        clashes.extend(key for key in keys(cmd) if holders.setdefault(key, ctx.run_id) != ctx.run_id)
        clashes.extend(["all"] * (len(set(holders.values())) > 4))

    def leave(cmd, ctx):
        for key in [key for key, holder in holders.items() if holder == ctx.run_id]:
            del holders[key]
        if cmd.n % 7 == 0:
            raise Failed()

    shop.on.update(a=enter, b=leave)
    await site.run(shop)
    async with Proxy(site.settings.database_url) as proxy:
        settings = site.settings.model_copy(update={"database_url": proxy.url})
        orchestrators = [await site.run(*sagas, settings=settings) for _ in range(2)]
        orders = [Order(n=n, text=" ".join(dice.sample("abcdefghijkl", 2))) for n in range(120)]
        handles = await asyncio.gather(*(site.client.start(dice.choice(sagas), order) for order in orders))
        for calls in (30, 90, 150):
            await until(lambda calls=calls: len(shop.calls) >= calls, 60)
            proxy.cut()
            await orchestrators.pop(0).kill()
            orchestrators.append(await site.run(*sagas, settings=settings))
        runs = await asyncio.gather(*(handle.wait(90) for handle in handles))
        await asyncio.gather(*(orchestrator.stop() for orchestrator in orchestrators))
    assert [run.status for run in runs] == ["completed" if n % 7 else "compensated" for n in range(120)]
    assert (clashes, await site.sql("SELECT * FROM sagaflow.locks")) == ([], [])


async def test_stopped_run_keeps_its_exclusive_lock_and_gives_up_its_slot(site):
    shop = Shop()
    order = blank(on_failure="stop").lock(keys).lock(lambda order: "all", limit=1).step(A)
    shop.on["a"] = raises(Failed())
    await site.run(order, shop)
    stopped = await site.client.start(order, Order(text="x"))
    run = await stopped.wait(20)
    behind = await site.client.start(order, Order(text="x"))
    assert (await site.finish(order, Order(text="y"))).status == "completed"
    assert (await behind.status()).status == "pending"
    await stopped.act("retry", stop=run.stops)
    assert [(await handle.wait(20)).status for handle in (stopped, behind)] == ["completed", "completed"]


async def test_burst_behind_a_limit_is_pending_with_no_timer_running(site):
    shop, order = Shop(), blank(timeout=600).lock(lambda order: "all", limit=200).step(A)
    gate = shop.hold("a")
    await site.run(order, shop)
    handles = await asyncio.gather(*(site.client.start(order, Order()) for _ in range(2000)))

    async def counts():
        rows = await site.sql("SELECT status, count(*), count(wake_at) FROM sagaflow.runs GROUP BY 1 ORDER BY 1")
        return [tuple(row) for row in rows] == [("pending", 1800, 0), ("running", 200, 200)]

    await until(counts)
    gate.set()
    assert {(await handle.wait(90)).status for handle in handles} == {"completed"}


async def test_run_gets_a_lock_and_then_a_slot_without_waiting_for_a_poll(site, monkeypatch):
    monkeypatch.setattr("sagaflow.process.role.POLL", 300)
    order = blank().lock(lambda order: "the shelf").lock(lambda order: "the dock", limit=2).step(A)
    await site.run(order, Shop())
    assert {run.status for run in await asyncio.gather(*(site.finish(order) for _ in range(3)))} == {"completed"}
