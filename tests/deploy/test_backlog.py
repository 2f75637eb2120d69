"""Backlogs that are longer than the deadline, in each kind of deployment."""

import asyncio
from collections import Counter

import pytest

from sagaflow import Retry, TryAgain
from sagaflow.core.engine import transition
from tests.choreography.support import Tap, runs_step
from tests.faults.test_backlog import DEADLINE, endings, start_many
from tests.site import A, B, Order, Shop, always, blank, saga, until


def takes(seconds):
    return lambda cmd, ctx: asyncio.sleep(seconds)


async def test_backlog_stops_no_run_over_two_orchestrators_and_two_workers_nor_when_they_restart(site):
    shop, order = Shop(), saga(steps=[A], deadline=DEADLINE)
    shop.on["a"] = takes(0.1)
    await asyncio.gather(site.run(shop, concurrency=2), site.run(shop, concurrency=2))
    orchestrators = await asyncio.gather(site.run(order), site.run(order))
    handles = await start_many(site, order, 200)
    await until(lambda: len(shop.done) > 80)
    await asyncio.gather(*(one.kill() for one in orchestrators))
    await site.run(order)
    assert await endings(handles) == {"completed": 200}


@pytest.mark.parametrize(("site", "mode"), [("servers", "choreographed"), ("embedded", "orchestrated")], indirect=True)
async def test_backlogs_of_actions_and_of_compensations_stop_no_run(site, mode):
    shop, order = Shop(), saga(steps=[A, B], deadline=DEADLINE)
    shop.on |= {"a": takes(0.1), "b": always(), "-a": takes(0.2)}
    await site.run(order, shop, concurrency=1)
    handles = await start_many(site, order, 25)
    assert await endings(handles) == {"compensated": 25}
    assert {(await site.record_of(handle)).stops for handle in handles} == {0}


async def test_items_wait_their_turn_behind_a_heartbeat_and_for_their_second_attempts(site):
    shop = Shop()
    order = blank(deadline=DEADLINE, retry=Retry(attempts=2, delay=0.01))
    order = order.each(A, lambda run: [Order(n=n) for n in range(20)], concurrency=20)

    async def work(cmd, ctx):
        if ctx.attempt == 1 and cmd.n:
            raise TryAgain("busy")
        for _ in range(1 if cmd.n else 20):
            await asyncio.sleep(0.12)
            ctx.heartbeat()

    shop.on["a"] = work
    await site.run(order, shop, concurrency=1)
    assert (await site.finish(order)).status == "completed"


async def test_hung_handler_stops_its_run_while_an_earlier_one_goes_on_heartbeating(site):
    shop, order, over = Shop(), saga(steps=[A], deadline=DEADLINE), asyncio.Event()

    async def work(cmd, ctx):
        while not over.is_set():
            if cmd.text == "slow":
                ctx.heartbeat()
            await asyncio.sleep(0.1)

    shop.on["a"] = work
    await site.run(order, shop)
    slow = await site.client.start(order, Order(text="slow"))
    assert (await site.finish(order)).reason == "deadline"
    over.set()
    assert (await slow.wait(20)).status == "completed"


async def test_copies_do_not_pile_up_while_the_worker_is_down_and_a_purge_loses_nothing(site, monkeypatch):
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.3)
    shop, order, tap, route = Shop(), saga(steps=[A]), Tap(), site.topology.commands(A.contract, False)
    await site.run(order, prepare=tap)
    handles = await start_many(site, order, 30)
    await until(lambda: max(Counter(command.id for command in tap.sent(runs_step(A))).values(), default=0) >= 3)
    assert await site.depth(route) <= 36
    await (await (await site.channel()).get_queue(route.queue)).purge()
    await site.run(shop)
    assert (await endings(handles), len(shop.calls)) == ({"completed": 30}, 30)
