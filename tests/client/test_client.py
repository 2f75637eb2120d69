import asyncio
import socket

import pytest
from pydantic import BaseModel, Field

from chaos.proxy import Proxy
from sagaflow import Client, Conflict, InvalidInput, NotFound, Saga, SagaflowError, Unavailable, WaitTimeout
from sagaflow.client import client, rpc
from tests.choreography.support import Tap
from tests.site import A, Order, Shop, saga, until


async def test_the_same_start_is_the_same_run_however_often_and_wherever_it_is_made(site):
    shop, order = Shop(), saga()
    await asyncio.gather(site.run(order, shop), site.run(order))
    clients = [site.client, await site.new_client()]
    handles = await asyncio.gather(*(c.start(order, Order(n=1), id="o-1") for c in clients * 20))
    assert {run.status for run in await asyncio.gather(*(h.wait(30) for h in handles))} == {"completed"}
    assert (await site.finish(order, Order(n=1), id="o-1")).status == "completed"
    assert shop.calls == ["a", "b", "c"]


async def test_an_id_with_another_input_or_saga_is_a_conflict(site):
    order, other = saga(), saga("other")
    await site.run(order, other, Shop())
    await site.finish(order, Order(n=1), id="o-1")
    with pytest.raises(Conflict, match="another input"):
        await site.client.start(order, Order(n=2), id="o-1")
    with pytest.raises(Conflict, match='saga "order"'):
        await site.client.start(other, Order(n=1), id="o-1")


async def test_repeated_start_by_name_is_no_conflict_though_a_default_differs_each_time(site):
    class Stamped(BaseModel):
        stamp: int = Field(default_factory=iter(range(100)).__next__)

    order = Saga("order", Stamped).step(A, lambda run: Order(n=run.input.stamp))
    await site.run(order, Shop())
    runs = [await (await site.client.start("order", {}, id="o-1")).wait(20) for _ in range(2)]
    assert runs[0].input == runs[1].input == {"stamp": runs[0][A].n}


async def test_starts_are_queued_while_no_orchestrator_runs_and_a_conflict_still_reaches_its_caller(site, monkeypatch):
    monkeypatch.setattr(client, "RECORD_TIMEOUT", 0.1)
    order = saga()
    first = await site.client.start(order, Order(n=1), id="o-1")
    monkeypatch.setattr(client, "RECORD_TIMEOUT", 1000)  # The next start knows better than to wait.
    second = await site.client.start(order, Order(n=2), id="o-1")
    assert not first.recorded
    with pytest.raises(WaitTimeout, match="not been recorded by any orchestrator"):
        await first.wait(0.1)
    await site.run(order, Shop())
    assert (await first.wait(20)).status == "completed"
    for method in (second.wait, second.status, second.cancel):
        with pytest.raises(Conflict):
            await method()


async def test_any_client_can_wait_for_a_run_before_or_after_it_ends(site):
    shop, order = Shop(), saga()
    gate = shop.hold("b")
    await site.run(order, shop)
    await site.client.start(order, Order(), id="o-1")
    handle = (await site.new_client()).handle(order, "o-1")
    with pytest.raises(TimeoutError):
        await handle.wait(0.2)
    waiting = asyncio.create_task(handle.wait())
    assert (await handle.status()).status == "running"
    gate.set()
    assert (await waiting).status == (await handle.wait(5)).status == "completed"


async def test_wait_survives_a_reconnect_during_which_the_run_ended(site):
    shop, order = Shop(), saga()
    gate = shop.hold("b")
    await site.run(order, shop)
    async with Proxy(site.settings.broker_url) as proxy:
        handle = await (await site.new_client(proxy.url)).start(order, Order())
        waiting = asyncio.create_task(handle.wait(30))
        proxy.refusing = True
        proxy.cut()
        gate.set()
        await site.client.handle(order, handle.id).wait(20)
        proxy.refusing = False
        assert (await waiting).status == "completed"


@pytest.mark.both_modes
async def test_start_fails_in_bounded_time_while_the_broker_is_away_and_can_be_repeated(site, monkeypatch):
    monkeypatch.setattr(rpc, "SEND_TIMEOUT", 1)
    shop, order = Shop(), saga()
    await site.run(order, shop)
    async with Proxy(site.settings.broker_url) as proxy:
        through = await site.new_client(proxy.url)
        proxy.freeze()
        with pytest.raises(Unavailable, match="same run id is safe"):
            await through.start(order, Order(), id="o-1")
        proxy.thaw()
        monkeypatch.undo()
        assert (await (await through.start(order, Order(), id="o-1")).wait(20)).status == "completed"
    assert shop.calls == ["a", "b", "c"]


async def test_bad_requests_name_their_cause(site):
    order = saga()
    await site.run(order)
    start = site.client.start
    for error, text, request in [
        (InvalidInput, "does not fit Order: n", lambda: start(order, {"n": "many"})),
        (InvalidInput, "does not fit Order: n", lambda: start("order", {"n": "many"})),
        (InvalidInput, "limit is 1,048,576", lambda: start(order, Order(text="x" * 2**20))),
        (InvalidInput, r"\$\.id", lambda: start(order, Order(), id="")),
        (InvalidInput, r"\$\.id", lambda: start(order, Order(), id="a\0")),
        (InvalidInput, r"\$\.id", lambda: start(order, Order(), id="x" * 201)),
        (InvalidInput, "labels", lambda: start(order, Order(), labels={"n": 1})),
        (NotFound, 'no saga "odrer"', lambda: start("odrer", {})),
        (NotFound, 'no run "nope"', site.client.handle(order, "nope").wait),
        (NotFound, 'no run "nope"', site.client.handle(order, "nope").cancel),
    ]:
        with pytest.raises(error, match=text):
            await request()


async def test_closing_the_client_ends_its_waits(site):
    order = saga()
    await site.run(order)
    async with Client(site.settings.broker_url, namespace=site.settings.namespace) as brief:
        waiting = asyncio.create_task((await brief.start(order, Order())).wait())
    with pytest.raises(SagaflowError, match="not open"):
        await waiting


async def test_a_dead_first_url_is_passed_over_and_named_when_it_is_the_only_one(site):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        dead = f"amqp://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}/"
        with pytest.raises(Unavailable, match=r"Cannot connect to the broker at amqp://127\.0\.0\.1") as caught:
            await site.new_client(dead)
        assert "hunter2" not in str(caught.value)
        shop, order = Shop(), saga()
        await site.run(order, shop)
        await (await site.new_client(f"{dead}, {site.settings.broker_url}")).start(order, Order())
    assert await until(lambda: shop.calls == ["a", "b", "c"])


async def test_start_for_a_newer_version_waits_for_an_orchestrator_that_has_it(site):
    shop, old, new = Shop(), saga(), saga(steps=[A], version=2)
    await site.run(old, shop)
    handle = await site.client.start(new, Order())
    assert (await handle.status()).status == "pending"
    await site.run(new)
    run = await handle.wait(20)
    assert (run.status, run.version, shop.calls) == ("completed", 2, ["a"])


async def test_start_waits_for_its_answer_again_after_one_answer_was_lost(site, monkeypatch):
    monkeypatch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.5)
    order, tap = saga(steps=[A]), Tap(lambda sent: sent.type == "answer" and not tap.lost)
    await site.run(order, prepare=tap)
    assert not (await site.client.start(order, Order(n=1), id="lost")).recorded
    monkeypatch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 20)
    await site.client.handle(order, "lost").status()  # Any answer shows that the saga has an orchestrator.
    with pytest.raises(Conflict):
        await site.client.start(order, Order(n=2), id="lost")
    assert (await site.client.start(order, Order())).recorded


async def test_start_whose_answer_was_lost_is_found_recorded_with_nobody_waiting(site, monkeypatch):
    monkeypatch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.5)
    order, tap = saga(steps=[A]), Tap(lambda sent: sent.type == "answer" and not tap.lost)
    await site.run(order, prepare=tap)
    handle = await site.client.start(order, Order())
    await until(lambda: handle.recorded)
    assert tap.lost and await site.depth(site.topology.dead) == 0
