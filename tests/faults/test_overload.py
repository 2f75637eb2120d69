"""More work than the workers can do."""

import asyncio
import math
import time
from collections import Counter

import pytest

from sagaflow import Failed, Retry
from sagaflow.core.engine import transition
from tests.choreography.support import Tap, runs_step
from tests.site import A, B, C, Order, Shop, always, saga, until

pytestmark = pytest.mark.both_modes


async def test_at_ten_times_capacity_copies_stay_few_and_another_saga_keeps_moving(site, monkeypatch):
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.1)
    shop, flood, other, tap, turns = Shop(), saga("flood", [A]), saga("other", [B, C]), Tap(), asyncio.Semaphore(0)

    async def take_turn(cmd, ctx):
        await turns.acquire()

    shop.on["a"] = take_turn
    await asyncio.gather(site.run(flood, other, prepare=tap), site.work(flood, other, shop, concurrency=2, prepare=tap))
    began, handles = time.monotonic(), []
    for wave in range(1, 11):  # Ten runs start for each one that the worker is let finish.
        handles += await asyncio.gather(*(site.client.start(flood, Order()) for _ in range(10)))
        turns.release()
        await until(lambda wave=wave: [what for _, what in shop.done].count("a") == wave)
        assert (await site.finish(other)).status == "completed"

    def copies():
        return Counter(command.id for command in tap.sent(runs_step(A)))

    await until(lambda: copies()[handles[-1].id] >= 3)
    for _ in handles:
        turns.release()
    assert {(await handle.wait(60)).status for handle in handles} == {"completed"}
    # Each wait is three times the one before, so the count grows only with the logarithm of the time in the queue.
    assert max(copies().values()) <= 2 + math.log(1 + 2 * (time.monotonic() - began) / transition.FIRST_RESEND, 3)
    assert (shop.calls.count("a"), await site.depth(site.topology.dead)) == (100, 0)


@pytest.mark.parametrize("trouble", ["hangs", "always raises"])
async def test_flooded_step_in_trouble_starves_neither_other_steps_nor_its_own_compensation(site, trouble):
    shop = Shop(transactional=True)
    flood, other = saga("flood", [A], retry=Retry(attempts=None, delay=0)), saga("other", [B])
    undone, flooded = saga("undone", [A, C]), asyncio.Event()

    async def fail_once_flooded(cmd, ctx):
        await flooded.wait()
        raise Failed("declined")

    shop.on["c"] = fail_once_flooded
    await site.run(flood, other, undone)
    await site.work(flood, other, undone, shop, concurrency=4, connections=4)
    earlier = await site.client.start(undone, Order())
    await until(lambda: "c" in shop.calls)
    if trouble == "hangs":
        shop.hold("a")
    else:
        shop.on["a"] = always(OSError("down"))
    await asyncio.gather(*(site.client.start(flood, Order()) for _ in range(40)))
    await until(lambda: shop.calls.count("a") > (2 if trouble == "hangs" else 60))
    flooded.set()
    assert (await site.record_of(earlier)).status == "compensated"
    assert {run.status for run in await asyncio.gather(*(site.finish(other) for _ in range(5)))} == {"completed"}
    assert [what for _, what in shop.done].count("a") == 1
