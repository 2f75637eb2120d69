"""The rest of the language on real stores: what the pure rules cannot show by themselves."""

import asyncio

import pytest

from sagaflow import Failed, Participant, Refused, Saga, Signal, Step
from tests.site import A, B, C, Order, Receipt, Shop, always, blank, create_effects, raises, until

pytestmark = pytest.mark.embedded_too


def items(count):
    return lambda run: [Order(n=n) for n in range(count)]


async def test_parallel_steps_are_in_flight_together_and_a_failure_undoes_the_others(site):
    shop, order = Shop(), blank().step(A, parallel="all").step(B, parallel="all").step(C, parallel="all")
    gate = shop.hold("a")

    async def fail_last(cmd, ctx):
        await until(lambda: set(shop.calls) == {"a", "b", "c"})
        gate.set()
        raise Failed("full")

    shop.on["c"] = fail_last
    await site.run(order, shop)
    assert ((await site.finish(order)).status, shop.calls[3:]) == ("compensated", ["-b", "-a"])


async def test_fan_out_keeps_to_its_concurrency_and_gives_results_in_order(site):
    shop, order, busy, most = Shop(), blank().each(A, items(200), concurrency=5), set(), []

    async def count(cmd, ctx):
        busy.add(cmd.n)
        most.append(len(busy))
        await asyncio.sleep(0.002 * (cmd.n % 3))
        busy.remove(cmd.n)

    shop.on["a"] = count
    await site.run(order, shop)
    run = await site.finish(order)
    assert [receipt.n for receipt in run.all(A)] == list(range(200)) and 1 < max(most) <= 5


async def test_signal_and_sleep_move_a_run_that_holds_no_message(site):
    go = Signal("go", Receipt)
    shop, order = Shop(), blank().wait(go).sleep(0.2).step(A, lambda run: Order(n=run[go].n))
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    assert (await handle.status()).steps[0].status == "waiting"
    await handle.signal(go, Receipt(n=7))
    with pytest.raises(Refused, match="the first one counts"):
        await handle.signal(go, Receipt(n=8))
    assert (await handle.wait(20))[A].n == 7


async def test_child_gives_its_output_shows_its_stop_and_is_undone_with_its_parent(site):
    shop = Shop()
    child = Saga("child", Order, Receipt, on_failure="stop").step(A).step(B).returns(lambda run: run[B])
    order = blank().step(child).step(C, lambda run: Order(n=run[child].n + 1))
    shop.on.update(b=raises(Failed("later")), c=always())
    await site.run(order, shop)
    handle = await site.client.start(order, Order(n=1), id="o-1")
    run = await handle.wait(20)
    assert (run.reason, run.failure.code) == ("failed", "child_stopped") and '"o-1/child/' in run.failure.message
    await handle.act("retry", stop=run.stops)
    run = await handle.wait(20)
    assert (run.status, run[child].n, shop.calls) == ("compensated", 1, ["a", "b", "b", "c", "-b", "-a"])


@pytest.mark.parametrize("limit", [None, 3])
async def test_lock_admits_runs_in_order_and_no_more_than_its_limit(site, limit):
    shop, inside, most = Shop(), [], []
    order = blank().lock(lambda order: "key", limit=limit).step(A).step(B)
    shop.on.update(
        a=lambda cmd, ctx: inside.append(cmd.n) or most.append(len(inside)), b=lambda cmd, ctx: inside.remove(cmd.n)
    )
    await site.run(order, shop)
    handles = await asyncio.gather(*(site.client.start(order, Order(n=n), id=f"{99 - n}") for n in range(30)))
    assert {(await handle.wait(30)).status for handle in handles} == {"completed"}
    assert max(most) == (limit or 1)
    assert limit or [run for run, what in shop.done if what == "a"] == [handle.id for handle in handles]
    assert await site.sql(f"SELECT * FROM {site.table('locks')}") == []


async def test_batch_handler_commits_many_commands_at_once_and_isolates_one_that_raises(site):
    shop, sizes = Participant("shop", setup=create_effects), []
    step = Step("shop.a", Order, Receipt, keep="it is only counted")

    @shop.batch(step, size=20)
    async def record(cmds, ctx):
        sizes.append(len(cmds))
        kept = [(item.run_id,) for cmd, item in zip(cmds, ctx.items, strict=True) if cmd.n != 5]
        await ctx.tx.executemany("INSERT INTO effects (run, what) VALUES ($1, 'a')", kept)
        return [Failed("five") if cmd.n == 5 else Receipt(n=100 // (cmd.n - 9)) for cmd in cmds]

    order = blank().step(step)
    await site.run(order, shop)
    await site.finish(order)
    runs = await asyncio.gather(*(site.finish(order, Order(n=n)) for n in range(60)))
    assert [(n, run.status) for n, run in enumerate(runs) if run.status != "completed"] == [
        (5, "compensated"),
        (9, "stopped"),
    ]
    assert (len(await site.effects()), 1 < max(sizes) <= 20) == (59, True)
