"""Rollbacks that are raced, repeated or broken."""

import asyncio
import time
from collections import defaultdict

import pytest

from sagaflow import Retry
from tests.site import A, B, C, Order, Shop, always, blank, raises, saga, until

pytestmark = pytest.mark.both_modes


async def test_deadline_late_reply_and_cancel_racing_over_two_orchestrators_give_one_rollback(site):
    shop, order = Shop(transactional=True), blank().step(A).step(B, deadline=1, compensation_deadline=60).step(C)
    entered, released = defaultdict(asyncio.Event), defaultdict(asyncio.Event)

    async def late(cmd, ctx):
        entered[cmd.n].set()
        await released[cmd.n].wait()

    async def refuse_when_released(cmd, ctx):
        await released[cmd.n, "c"].wait()
        always()(cmd, ctx)

    async def race(n, reply_at, cancel_at):
        handle = await site.client.start(order, Order(n=n))
        await entered[n].wait()
        asyncio.get_running_loop().call_later(reply_at, released[n].set)
        await asyncio.sleep(cancel_at)
        await asyncio.gather(handle.cancel(), site.client.handle(order, handle.id).cancel())
        released[n, "c"].set()  # Where the reply wins, the run still cannot complete ahead of its cancel.
        return await site.record_of(handle)

    shop.on.update(b=late, c=refuse_when_released)
    await asyncio.gather(site.run(order), site.run(order), site.work(order, shop, connections=24))
    around_the_deadline = (0.8, 1.1, 1.4)
    moments = [(reply, cancel) for reply in around_the_deadline for cancel in around_the_deadline]
    for run in await asyncio.gather(*(race(n, *pair) for n, pair in enumerate(moments))):
        assert run.status == "compensated"
        assert await site.effects(run.id) in (["a", "-a"], ["a", "b", "-b", "-a"])
        assert [note.event for note in await site.history(run.id)].count("compensated") == 1


async def test_failing_compensation_backs_off_and_stops_though_orchestrators_restart_between_attempts(site):
    shop, order, tries = Shop(transactional=True), saga(retry=Retry(attempts=3, delay=0.4)), []

    def locked(cmd, ctx):
        if cmd.n:
            tries.append((ctx.attempt, time.monotonic()))
            raise OSError("locked")

    shop.on.update({"c": always(), "-b": locked})
    orchestrator, _ = await asyncio.gather(site.run(order), site.work(order, shop))
    handle = await site.client.start(order, Order(n=1))
    for count in (1, 2):
        await until(lambda count=count: len(tries) >= count)
        await orchestrator.kill()
        orchestrator = await site.run(order)
    assert (await site.finish(order)).status == "compensated"
    run = await site.record_of(handle, "stopped")
    attempts, times = zip(*tries, strict=True)
    assert (run.reason, attempts) == ("compensation_failed", (1, 2, 3))
    assert times[1] - times[0] > 0.3 and times[2] - times[1] > 0.6  # Less the jitter.
    del shop.on["-b"]
    await handle.act("retry", stop=run.stops)
    assert ((await handle.wait(20)).status, await site.effects(handle.id)) == ("compensated", ["a", "b", "-b", "-a"])


async def test_step_that_uses_up_its_attempts_leaves_its_neighbours_compensation_all_of_its_own(site):
    shop, order = Shop(transactional=True), saga(on_error="compensate")
    shop.on.update({"b": always(OSError("down")), "-a": raises(OSError(), OSError())})
    await site.run(order, shop)
    assert (await site.finish(order)).status == "compensated"
    assert (shop.calls, await site.effects()) == (["a", "b", "b", "b", "-a", "-a", "-a"], ["a", "-a"])


async def test_cancelled_run_that_is_cancelled_again_at_each_compensation_finishes_them_all(site):
    shop, order = Shop(), saga(on_failure="stop")
    shop.on["c"] = always()
    gates = {what: shop.hold(what) for what in ("-b", "-a")}
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    await site.record_of(handle, "stopped")
    await handle.cancel()
    for what, gate in gates.items():
        await until(lambda what=what: what in shop.calls)
        assert (await handle.cancel()).status == "compensating"
        gate.set()
    assert ((await handle.wait(20)).status, shop.calls) == ("compensated", ["a", "b", "c", "-b", "-a"])
