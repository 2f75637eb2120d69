"""Signals and cancels in the caller's transaction, and requests that follow a start which was committed in one."""

import asyncio
from contextlib import asynccontextmanager

import psycopg
import pytest

from sagaflow import Client, InvalidInput, NotFound, Signal, SyncClient
from sagaflow.client import handle as handles
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Action
from sagaflow.orchestrator import early_requests, relay
from tests.site import A, B, Order, Shop, blank, saga, until

PAID, PACKED = Signal("paid", int), Signal("packed", int)


def waiting():
    return blank().step(A).wait(PAID).wait(PACKED).step(B)


@asynccontextmanager
async def transaction(site, *, commit=True):
    async with site.environment.database.transaction() as opened:
        yield opened.connection
        if commit:
            await opened.commit()


async def outbox(site):
    return [body for (body,) in await site.sql(f"SELECT body FROM {site.table('outbox')} ORDER BY id")]


async def emptied(site):
    async def is_empty():
        return not await outbox(site)

    await until(is_empty)


@pytest.mark.embedded_too
async def test_signal_applies_if_and_only_if_its_transaction_commits(site):
    order = waiting()
    await site.run(order, Shop())
    handle = await site.client.start(order, Order())
    async with transaction(site, commit=False) as tx:
        await handle.signal(PAID, 1, tx=tx)
        await handle.cancel(tx=tx)
    async with transaction(site) as tx:
        assert await handle.signal(PAID, 2, tx=tx) is None
        await handle.signal(PACKED, 3, tx=tx)
    run = await handle.wait(20)
    assert (run.status, run[PAID], run[PACKED]) == ("completed", 2, 3)
    await emptied(site)


@pytest.mark.parametrize("batch", [4, 256], ids=["split by batches", "whole"])
async def test_start_and_actions_of_one_transaction_apply_in_order_on_several_orchestrators(site, monkeypatch, batch):
    monkeypatch.setattr(relay, "BATCH", batch)
    monkeypatch.setattr(relay, "ACTIONS", batch + 1)
    order = waiting()
    await site.run(order, Shop())
    await site.run(order)
    async with transaction(site) as tx:
        handles = [await site.client.start(order, Order(), tx=tx) for _ in range(12)]
        for act in (lambda one: one.signal(PAID, 1, tx=tx), lambda one: one.cancel(tx=tx)):
            for handle in handles:
                await act(handle)
    for handle in handles:
        assert (await handle.wait(20)).status == "compensated"
        events = [note.event for note in await site.history(handle.id)]
        assert [event for event in events if event in ("signal", "cancel")] == ["signal", "cancel"]
    await emptied(site)
    assert await site.depth(site.topology.dead) == 0


async def test_cancel_in_the_starts_own_transaction_is_not_outrun(site):
    await site.run(order := saga(), Shop())
    async with transaction(site) as tx:
        await (handle := await site.client.start(order, Order(), tx=tx)).cancel(tx=tx)
    assert (await handle.wait(20)).status == "compensated"


async def test_actions_from_forked_copies_of_one_client_are_not_taken_for_repeats(site):
    await site.run(order := waiting(), Shop())
    handle, forks = await site.client.start(order, Order()), [Client(site.settings.broker_url) for _ in range(2)]
    for fork, signal in zip(forks, (PAID, PACKED), strict=True):
        fork._rpc._id, fork._rpc.namespace = "parent", site.settings.namespace
        async with transaction(site) as tx:
            await fork.handle(order, handle.id).signal(signal, 1, tx=tx)
    assert (await handle.wait(20)).status == "completed"


@pytest.mark.both_modes
async def test_cancel_waits_for_a_run_that_is_started_later(site):
    shop, order = Shop(), saga()
    gate = shop.hold("a")
    await site.run(order, shop)
    async with transaction(site) as tx:
        await site.client.handle(order, "late").cancel("too soon", tx=tx)

    async def is_deferred():
        return any('"deferrals"' in body for body in await outbox(site))

    await until(is_deferred)
    handle = await site.client.start(order, Order(), id="late")

    async def is_asked():
        return (await handle.status()).cancel

    await until(is_asked)
    assert [note.text for note in await site.history("late") if note.event == "cancel"] == ["too soon"]
    gate.set()
    if not order.plan.choreographed:  # A choreography's participants may outrun the cancel.
        assert (await handle.wait(20)).status == "compensated"


@pytest.mark.embedded_too
async def test_committed_action_that_is_refused_or_has_no_run_becomes_a_dead_letter(site, monkeypatch):
    monkeypatch.setattr(early_requests, "MOST_DEFERRALS", 2)
    order = waiting()
    transport = (await site.run(order, Shop())).environment.transport
    handle = await site.client.start(order, Order())
    async with transaction(site) as tx:
        await handle.signal("payed", 1, tx=tx)
        await handle.signal(PAID, 2, tx=tx)
        await site.client.handle(order, "absent").cancel(tx=tx)

    async def both_are_dead():
        return (depth := await transport.depth(site.topology.dead.queue)) and depth.ready == 2

    await until(both_are_dead)
    letters = [wire.decode(letter.body)[0] async for letter in transport.browse(site.topology.dead.queue, None)]
    assert {(one.id, one.step, one.then) for one in letters} == {(handle.id, "payed", None), ("absent", None, None)}
    await handle.signal(PACKED, 3)
    assert (await handle.wait(20))[PAID] == 2


@pytest.mark.embedded_too
async def test_committed_start_is_never_not_found_however_long_it_waits_in_the_outbox(site, monkeypatch):
    monkeypatch.setattr(handles, "RELAY_LAG", 0)
    order, table = waiting(), site.table("outbox")
    await site.run(order, Shop())
    async with transaction(site) as tx:
        await site.client.start(order, Order(), id="o-1", tx=tx)
        await tx.execute(f"UPDATE {table} SET taken_until = {site.environment.clock() + 50}")
    elsewhere = (await site.new_client()).handle(order, "o-1")
    calls = asyncio.gather(elsewhere.status(), elsewhere.signal(PAID, 7))

    async def both_are_held():
        return sum('"again"' in body for body in await outbox(site)) >= 2

    await until(both_are_held)
    async with transaction(site) as tx:
        await tx.execute(f"UPDATE {table} SET taken_until = 0")
    assert [run.status for run in await calls] == ["running"] * 2
    await elsewhere.signal(PACKED, 8)
    assert (await elsewhere.wait(20))[PAID] == 7
    with pytest.raises(NotFound, match='no run "o-2"'):
        await site.client.handle(order, "o-2").status()


async def test_request_allows_for_a_relay_on_another_database(site, monkeypatch):
    monkeypatch.setattr(handles, "RELAY_LAG", 20)
    order = waiting()
    await site.run(order, Shop())
    answers, on_answer = [], site.client._rpc.on_answer
    monkeypatch.setattr(site.client._rpc, "on_answer", lambda answer: answers.append(answer) or on_answer(answer))
    signalling = asyncio.create_task(site.client.handle(order, "o-1").signal(PAID, 7))
    await until(lambda: len(answers) > 3)
    await site.client.start(order, Order(), id="o-1")
    assert (await signalling).status == "running"


async def test_blocking_client_signals_and_cancels_in_a_transaction_with_no_broker(site):
    order = waiting()
    await site.run(order, Shop())
    with SyncClient("amqp://127.0.0.1:1/", namespace=site.settings.namespace) as blocking:
        with psycopg.connect(site.settings.database_url) as tx:
            handle = blocking.start(order, Order(), tx=tx)
            assert (handle.signal(PAID, 5, tx=tx), handle.cancel("no stock", tx=tx)) == (None, None)
        async with transaction(site) as tx:
            with pytest.raises(InvalidInput, match="which is async"):
                handle.cancel(tx=tx)
    assert (await site.client.handle(order, handle.id).wait(20)).failure.message == "no stock"


@pytest.mark.parametrize("later", [{"id": "2"}, {"id": "1", "then": [Action(saga="s", id="1", verb="cancel", by="x")]}])
def test_actions_that_travel_together_must_be_on_one_run(later):
    action = Action(saga="s", id="1", verb="cancel", by="x", then=[Action(saga="s", verb="cancel", by="x", **later)])
    assert "same run" in wire.decode(wire.encode(action))[0].reason
