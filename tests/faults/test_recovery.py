"""Processes die, queues vanish and connections break, and every run still converges."""

import asyncio
import random

import pytest

from chaos.proxy import Proxy
from sagaflow import Failed, Retry
from sagaflow.core.engine import transition
from sagaflow.core.protocol import wire
from tests.site import A, Order, Shop, saga, until


class Trap:
    """Holds a process for good at its first publish or write that matches, so that it can be killed there."""

    def __init__(self, part, method, matches, *, after=False):
        self.sprung = asyncio.Event()
        self._where = part, method, matches, after

    def __call__(self, environment):
        part, method, matches, after = self._where
        target = getattr(environment, part)
        original = getattr(target, method)

        async def trapped(*args):
            if not matches(*args):
                return await original(*args)
            if after:
                await original(*args)
            self.sprung.set()
            await asyncio.Event().wait()

        setattr(target, method, trapped)


def sends_b(route, *_):
    return route.queue.endswith("shop.b")


def saves_b(name, namespace, rows):
    return "shop.b" in rows[0]


@pytest.mark.parametrize(
    "trap",
    [
        lambda: Trap("database", "write", saves_b),
        lambda: Trap("transport", "publish", sends_b),
        lambda: Trap("transport", "publish", sends_b, after=True),
    ],
    ids=["before commit", "before publish", "before confirm"],
)
async def test_another_orchestrator_finishes_the_run(site, trap, quick_resends):
    shop, order, trap = Shop(transactional=True), saga(), trap()
    await site.run(shop)
    doomed = await site.run(order, prepare=trap)
    handle = await site.client.start(order, Order())
    await trap.sprung.wait()
    await doomed.kill()
    await site.run(order)
    assert ((await handle.wait(20)).status, await site.effects()) == ("completed", ["a", "b", "c"])


@pytest.mark.both_modes
async def test_another_orchestrator_records_the_ending_that_the_first_died_before_committing(site, no_resends):
    shop, order = Shop(transactional=True), saga()
    trap = Trap("database", "write", lambda name, namespace, rows: "completed" in rows[0])
    await site.work(order, shop)
    doomed = await site.run(order, prepare=trap)
    handle = await site.client.start(order, Order())
    await trap.sprung.wait()
    await doomed.kill()
    await site.run(order)
    assert ((await site.record_of(handle)).status, await site.effects()) == ("completed", ["a", "b", "c"])


@pytest.mark.both_modes
@pytest.mark.parametrize("transactional", [True, False])
@pytest.mark.parametrize("parked_first", [True, False])
async def test_worker_killed_between_commit_and_reply_is_answered_for(
    site, transactional, parked_first, short_leases, no_resends
):
    shop, order = Shop(transactional=transactional), saga(steps=[A])
    shop.on["a"] = lambda cmd, ctx: 1 / 0 if parked_first and ctx.attempt == 1 else None
    trap = Trap("transport", "publish", lambda route, body: b'"outcome":"done"' in body)
    await site.run(order)
    doomed = await site.work(order, shop, prepare=trap)
    handle = await site.client.start(order, Order())
    await trap.sprung.wait()
    await doomed.kill()
    await site.work(order, shop)
    assert ((await handle.wait(20)).status, len(shop.done)) == ("completed", 1)


async def test_claim_of_a_dead_worker_is_taken_over_with_the_same_key(site, short_leases, no_resends):
    shop, order = Shop(), saga(steps=[A], retry=Retry(attempts=1))
    shop.hold("a")
    await site.run(order)
    doomed = await site.run(shop)
    handle = await site.client.start(order, Order())
    await until(lambda: shop.calls)
    await doomed.kill()
    del shop.on["a"]
    await site.run(shop)
    assert (await handle.wait(20)).status == "completed"
    assert len(shop.keys) == 2 and len(set(shop.keys)) == 1


async def test_live_claim_outlasts_its_lease_and_resends_without_a_second_call(site, short_leases, monkeypatch):
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.3)
    shop, order = Shop(), saga(steps=[A])
    shop.on["a"] = lambda cmd, ctx: asyncio.sleep(2.5)
    await asyncio.gather(site.run(order), site.run(shop), site.run(shop))
    assert ((await site.finish(order)).status, shop.calls) == ("completed", ["a"])


@pytest.mark.parametrize(
    ("mode", "transactional"),
    [("orchestrated", True), ("orchestrated", False), ("choreographed", False)],
    indirect=["mode"],
)
async def test_command_that_kills_its_worker_is_isolated_from_its_pack(site, transactional, short_leases):
    shop, order, deaths = Shop(transactional=transactional), saga(steps=[A]), asyncio.Queue()

    async def poison(cmd, ctx):
        if cmd.n == 3:
            deaths.put_nowait(None)
        if not deaths.empty() or cmd.n == 3:
            await asyncio.Event().wait()

    async def supervise():
        while True:
            worker = await site.work(order, shop)
            await until(lambda: not deaths.empty(), 60)
            await worker.kill()
            while not deaths.empty():
                deaths.get_nowait()

    shop.on["a"] = poison
    await site.run(order)
    supervisor = asyncio.create_task(supervise())
    try:
        await site.finish(order)
        runs = await asyncio.gather(*(site.finish(order, Order(n=n)) for n in range(wire.PACK_SIZE)))
    finally:
        supervisor.cancel()
    culprit = runs.pop(3)
    assert (culprit.reason, culprit.failure.code) == ("error" if transactional else "unknown", "crashed")
    assert {run.status for run in runs} == {"completed"}


@pytest.mark.both_modes
@pytest.mark.parametrize("damage", ["delete queue", "purge queue", "delete exchange"])
async def test_commands_lost_with_their_queue_are_sent_again(site, damage, monkeypatch):
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.5)
    shop, order, route = Shop(), saga(), site.topology.commands(A.contract, False)
    gate = shop.hold("a")
    await site.run(order, shop, concurrency=1)
    handles = await asyncio.gather(*(site.client.start(order, Order()) for _ in range(5)))
    await until(lambda: shop.calls)
    channel = await site.channel()
    if damage == "purge queue":
        await (await channel.get_queue(route.queue)).purge()
    else:
        await (channel.queue_delete(route.queue) if "queue" in damage else channel.exchange_delete(route.exchange))
    gate.set()
    assert {(await handle.wait(30)).status for handle in handles} == {"completed"}
    assert len(shop.calls) == 15


async def test_runs_converge_over_three_orchestrators_while_connections_are_cut(site):
    shop, order, dice = Shop(transactional=True), saga(retry=Retry(attempts=1)), random.Random(1)

    def refuse_some(cmd, ctx):
        if cmd.n % 5 == 0:
            raise Failed("no")

    shop.on["c"] = refuse_some
    async with Proxy(site.settings.broker_url) as broker, Proxy(site.settings.database_url) as database:
        settings = site.settings.model_copy(update={"broker_url": broker.url, "database_url": database.url})
        processes = await asyncio.gather(*(site.run(order, shop, settings=settings) for _ in range(3)))
        handles = []
        for wave in range(10):
            handles += await asyncio.gather(
                *(site.client.start(order, Order(n=n), id=f"{wave}-{n}") for n in range(30))
            )
            dice.choice([broker, database]).cut()
        runs = await asyncio.gather(*(handle.wait(300) for handle in handles))
        await asyncio.gather(*(process.stop() for process in processes))
    rows = await site.sql("SELECT run, array_agg(what ORDER BY seq) FROM effects GROUP BY run")
    assert dict(map(tuple, rows)) == {
        run.id: ["a", "b", "c"] if run.input.n % 5 else ["a", "b", "-b", "-a"] for run in runs
    }
    assert {run.status for run in runs} == {"completed", "compensated"}
    assert await site.depth(site.topology.dead) == 0
