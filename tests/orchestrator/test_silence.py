"""Deadlines, settling and cancelling, end to end."""

import asyncio
import time

import pytest

from sagaflow import Refused, Retry
from sagaflow.core.inbox import leases
from tests.site import A, B, C, Order, Shop, always, blank, raises, saga, until

pytestmark = [pytest.mark.embedded_too, pytest.mark.both_modes]


def impatient(**options):
    """Only step b has a short deadline, so a busy machine cannot stop the others."""
    retry = options.pop("retry", Retry(attempts=3, delay=0.01))
    return blank(retry=retry, **options).step(A).step(B, deadline=1, compensation_deadline=60).step(C)


async def inbox_has(site, *texts):
    """A chain outruns whatever has not reached its participant yet."""
    return any(text in row[0] for row in await site.sql(f"SELECT record FROM {site.table('inbox')}") for text in texts)


async def step_becomes(handle, index, status):
    async def reached():
        run = await handle.status()
        return run if run.steps[index].status == status else None

    return await until(reached)


# In embedded mode, a transaction that is held open holds up the orchestrator too.
held_open = pytest.mark.parametrize(
    ("site", "transactional"), [("servers", True), ("servers", False), ("embedded", False)], indirect=["site"]
)


@pytest.mark.servers_only
@held_open
async def test_silent_step_stops_the_run_and_its_late_reply_is_used_by_retry(site, transactional, mode):
    shop, order = Shop(transactional=transactional), impatient()
    gate = shop.hold("b")
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert (run.status, run.reason, shop.calls) == ("stopped", "deadline", ["a", "b"])
    if mode == "choreographed":
        await until(lambda: inbox_has(site, '"held":true'))
    gate.set()
    run = await step_becomes(handle, 1, "done")
    assert run.status == "stopped"
    await handle.act("retry", stop=run.stops)
    assert ((await handle.wait(20)).status, shop.calls) == ("completed", ["a", "b", "c"])


async def test_heartbeats_keep_a_slow_step_alive(site):
    shop, order = Shop(), impatient()

    async def slow(cmd, ctx):
        for _ in range(25):
            ctx.heartbeat()
            await asyncio.sleep(0.1)

    shop.on["b"] = slow
    await site.run(order, shop)
    assert ((await site.finish(order)).status, shop.calls) == ("completed", ["a", "b", "c"])


async def test_scheduled_retry_extends_the_deadline(site):
    shop, order = Shop(), impatient(retry=Retry(attempts=2, delay=2))
    shop.on["b"] = raises(OSError())
    await site.run(order, shop)
    assert ((await site.finish(order)).status, shop.calls) == ("completed", ["a", "b", "b", "c"])


@pytest.mark.servers_only
@pytest.mark.orchestrated_only
async def test_on_deadline_settle_goes_on_by_itself_when_the_participant_returns(site):
    shop, order = Shop(transactional=True), saga(deadline=1, on_deadline="settle")
    await site.run(order)
    handle = await site.client.start(order, Order())
    assert (await handle.wait(20)).reason == "deadline"
    await site.run(shop)
    await step_becomes(handle, 2, "done")
    assert await site.effects() == ["a", "b", "c"]


@pytest.mark.servers_only
async def test_cancel_blocks_a_command_that_is_still_queued(site):
    shop, order = Shop(transactional=True), saga()
    gate = shop.hold("a")
    await site.run(order, shop, concurrency=1)
    first = await site.client.start(order, Order(), id="first")
    await until(lambda: shop.calls)
    queued = await site.client.start(order, Order(), id="queued")
    await queued.cancel("changed their mind")
    run = await queued.wait(20)
    assert (run.status, run.failure.code, run.failure.message) == ("compensated", "cancelled", "changed their mind")
    gate.set()
    assert (await first.wait(20)).status == (await site.finish(order)).status == "completed"
    assert await site.effects("queued") == [] and shop.calls.count("a") == 2


@pytest.mark.servers_only
@held_open
async def test_cancel_during_a_handler_leaves_no_net_effect(site, transactional):
    shop, order = Shop(transactional=transactional), saga()
    gate = shop.hold("b")
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    await until(lambda: "b" in shop.calls)
    await handle.cancel()
    await handle.cancel()
    await until(lambda: inbox_has(site, '"outcome":"blocked"', '"settle":true'))
    gate.set()
    assert (await handle.wait(20)).status == "compensated"
    if transactional:
        assert await site.effects() in (["a", "-a"], ["a", "b", "-b", "-a"])
    else:
        assert shop.calls == ["a", "b", "-b", "-a"]


async def test_cancel_is_refused_when_the_pivot_proves_done(site):
    shop, order = Shop(), blank().step(A).pivot(B).step(C)
    gate = shop.hold("b")
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    await until(lambda: "b" in shop.calls)
    assert (await handle.cancel()).cancel == "requested"
    gate.set()
    run = await handle.wait(20)
    assert (run.status, run.cancel, shop.calls) == ("completed", "refused", ["a", "b", "c"])


async def test_cancel_in_mid_rollback_lets_every_compensation_finish(site):
    shop, order = Shop(), saga()
    shop.on["c"] = always()
    gate = shop.hold("-b")
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    await until(lambda: "-b" in shop.calls)
    await handle.cancel()
    gate.set()
    assert ((await handle.wait(20)).status, shop.calls) == ("compensated", ["a", "b", "c", "-b", "-a"])


async def test_late_reply_that_contradicts_a_person_flags_even_a_final_run(site):
    shop, order = Shop(), impatient()
    gate = shop.hold("b")
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    with pytest.raises(Refused, match="Settle it first"):
        await handle.act("resolve", stop=run.stops, done=False)
    await handle.cancel()
    run = await step_becomes(handle, 1, "unknown")
    assert (run.status, run.reason, shop.calls) == ("stopped", "unknown", ["a", "b"])
    await handle.act("resolve", stop=run.stops, done=False, by="ops")
    assert (await handle.wait(20)).status == "compensated"
    gate.set()
    run = await step_becomes(handle, 1, "done")
    assert run.flags == ('step "shop.b" was resolved as not done by ops, but then answered done',)


async def test_hung_handler_gives_up_its_slot_long_after_its_deadline(site, monkeypatch):
    monkeypatch.setattr(leases, "ABANDON_AFTER", 0.5)
    shop, order = Shop(), impatient(retry=Retry(attempts=1))
    shop.hold("b")
    await site.run(order, shop, concurrency=1)
    handle = await site.client.start(order, Order())
    run = await step_becomes(handle, 1, "unknown")
    assert "past its deadline" in run.failure.message
    del shop.on["b"]
    assert (await site.finish(order)).status == "completed"


@pytest.mark.servers_only
async def test_orchestrator_outage_longer_than_the_deadline_stops_no_run(site):
    shop, order = Shop(), impatient()
    gate = shop.hold("b")
    await site.work(order, shop)
    # Its clock stands still, so that no deadline passes before the outage however busy the machine is.
    began = time.time()
    orchestrator = await site.run(order, prepare=lambda environment: setattr(environment, "clock", lambda: began))
    handles = await asyncio.gather(*(site.client.start(order, Order()) for _ in range(20)))
    await until(lambda: shop.calls.count("b") == 20)
    await orchestrator.kill()
    gate.set()
    await until(lambda: [what for _, what in shop.done].count("b") == 20)
    await asyncio.sleep(1.5)  # The outage itself.
    await asyncio.gather(site.run(order), site.run(order))
    assert {(await handle.wait(20)).status for handle in handles} == {"completed"}
    assert {(await site.record_of(handle)).stops for handle in handles} == {0}
