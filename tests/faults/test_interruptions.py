"""Commits that are slow or fail, queues and connections that break, and workers that come late or leave."""

import asyncio

import pytest
from aiormq import Connection

from chaos.proxy import Proxy
from sagaflow import Retry, Unavailable
from sagaflow.core.engine import transition
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Command
from sagaflow.transport.rabbitmq import link
from tests.choreography.support import Tap, X, depot_for, recorded
from tests.processes import Processes
from tests.site import A, B, C, Order, Shop, in_each_mode, saga, until

BASIC_CONSUME = b"\x00\x3c\x00\x14\x00\x00"


@pytest.mark.both_modes
@pytest.mark.parametrize("fault", ["slow", "fails", "fails after committing"])
async def test_nothing_is_sent_ahead_of_its_commit_and_no_instant_reply_is_lost(site, fault, monkeypatch):
    # Only a commit whose answer is lost leaves a command to its resend timer.
    monkeypatch.setattr(transition, "FIRST_RESEND", 1 if fault == "fails after committing" else 300)
    shop, order, early, writes = Shop(transactional=True), saga(retry=Retry(attempts=1)), [], []

    def prepare(environment):
        write, publish = environment.database.write, environment.transport.publish

        async def troubled(*args):
            writes.append(args)
            if fault == "slow":
                await asyncio.sleep(0.1)
            elif len(writes) % 2 and args[2][0][-1]:  # A write with no journal entry is a resend, and is spared.
                if fault == "fails after committing":
                    await write(*args)
                raise Unavailable("The connection was lost.")
            return await write(*args)

        async def checked(route, body, *headers):
            for command in wire.decode(body):
                if isinstance(command, Command):
                    stored = [note.step for note in await site.history(command.id) if note.event == "sent"]
                    early.extend({command.step} - {*stored})
            await publish(route, body, *headers)

        return troubled, checked

    await site.work(order, shop)
    environment = (await site.run(order)).environment
    environment.database.write, environment.transport.publish = prepare(environment)
    handle = await site.client.start(order, Order())
    assert ((await site.record_of(handle)).status, shop.calls, early) == ("completed", ["a", "b", "c"], [])
    assert [note.event for note in await site.history(handle.id)] == ["started", *["sent", "done"] * 3, "completed"]
    assert writes and await site.depth(site.topology.dead) == 0


@pytest.mark.both_modes
async def test_worker_whose_queue_is_deleted_is_not_ready_until_it_has_declared_it_again(site, monkeypatch):
    shop, order, route = Shop(), saga(), site.topology.commands(B.contract, False)
    await site.run(order)
    transport = (await site.work(order, shop)).environment.transport
    may_go_on, channel = asyncio.Event(), transport._in.channel

    async def delayed():
        await may_go_on.wait()
        return await channel()

    monkeypatch.setattr(transport._in, "channel", delayed)
    assert transport.is_consuming
    await (await site.channel()).queue_delete(route.queue)
    await until(lambda: not transport.is_consuming)  # This is what /readyz reports.
    may_go_on.set()
    await until(lambda: transport.is_consuming)
    assert (await transport.depth(route.queue)).consumers == 1
    assert (await site.finish(order)).status == "completed"


async def test_frozen_connection_is_noticed_and_a_cut_in_mid_restore_leaves_one_consumer(site):
    # The library's patience, and one more check. The rest of the test shortens it.
    assert (Connection.HEARTBEAT_GRACE_MULTIPLIER + 0.5) * (link.HEARTBEAT + 1) <= 30
    shop, orders = Shop(transactional=True), in_each_mode(retry=Retry(attempts=1))
    observer = (await site.run(*orders)).environment.transport
    async with Proxy(site.settings.broker_url) as proxy:
        settings = site.settings.model_copy(update={"broker_url": f"{proxy.url}?heartbeat=1"})
        worker = await site.work(*orders, shop, settings=settings)
        transport = worker.environment.transport
        proxy.freeze()
        handles = await asyncio.gather(*(site.client.start(order, Order()) for order in orders * 10))
        await until(lambda: not transport.is_consuming, 30)
        proxy.cut_after = BASIC_CONSUME
        proxy.thaw()
        assert {(await handle.wait(40)).status for handle in handles} == {"completed"}
        assert proxy.cut_after is None

        async def one_consumer_each():
            routes = [site.topology.commands(step.contract, undo) for step in (A, B, C) for undo in (False, True)]
            return {await observer.depth(route.queue) for route in routes} == {(0, 1)} and transport.is_consuming

        await until(one_consumer_each)
        await worker.stop()
    assert sorted(await site.effects()) == sorted("abc" * 20) and await site.depth(site.topology.dead) == 0


@pytest.mark.both_modes
async def test_run_waits_for_a_participant_that_was_never_deployed_and_show_names_it(site, tmp_path, no_resends):
    shop, order, settings = Shop(), saga(steps=[A, X]), site.settings
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    await recorded(handle, lambda run: run.steps[1].status == "sent")
    with Processes(tmp_path, "", settings.database_url, settings.namespace) as processes:
        shown = await asyncio.to_thread(processes.run, "show", handle.id)
    assert 'For participant "depot" to answer for step "depot.x"' in shown.stdout
    await site.work(order, depot_for(shop))
    assert ((await handle.wait(20)).status, shop.calls) == ("completed", ["a", "x"])


@pytest.mark.both_modes
@pytest.mark.parametrize("in_time", [True, False], ids=["within the grace period", "past it"])
async def test_draining_worker_hands_on_what_it_holds_and_uses_no_attempt(site, in_time, short_leases, no_resends):
    shop, order, tap = Shop(transactional=True), saga(steps=[A, B], retry=Retry(attempts=1)), Tap()
    await site.run(order)
    worker = await site.work(order, shop, concurrency=1, grace=20 if in_time else 0.1, prepare=tap)
    await site.finish(order)  # Quick steps are packed, so the worker is sent more than it can start.
    gate = shop.hold("a")
    handles = await asyncio.gather(*(site.client.start(order, Order()) for _ in range(4)))
    await until(lambda: shop.calls.count("a") == 2)
    stopping = asyncio.create_task(worker.stop())
    await until(lambda: all(role.draining for role in worker.roles))
    if in_time:
        gate.set()
    await stopping
    answered = tap.sent(lambda sent: sent.type == "reply" and (sent.step, sent.outcome) == (A.name, "done"))
    assert shop.calls.count("a") == 2 and len(answered) == (await site.effects()).count("a") == 1 + in_time
    gate.set()
    await site.work(order, shop)
    for handle in handles:
        run = await handle.wait(30)
        assert (run.status, [step.attempts for step in run.steps]) == ("completed", [1, 1])
        assert await site.effects(handle.id) == ["a", "b"]
    assert await site.depth(site.topology.dead) == 0
