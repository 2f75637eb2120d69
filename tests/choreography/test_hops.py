"""Hops between participants: what they hold, how they travel, and where they wait."""

import asyncio

import pytest
from aio_pika.exceptions import ChannelPreconditionFailed

from sagaflow.client import broker_rpc
from sagaflow.core.inbox import commands
from sagaflow.core.protocol.messages import Pace
from sagaflow.transport import declaring
from sagaflow.worker import lane
from tests.choreography.support import Tap, X, depot_for, is_progress, runs_step, takeovers
from tests.site import A, B, C, Order, Shop, blank, saga, until


async def test_replay_publishes_the_stored_hop_though_the_builder_has_changed(site):
    def built_with(text):
        return blank().step(A).step(B, lambda run: Order(text=text)).step(C, lambda run: Order(text=text))

    shop, tap = Shop(), Tap(runs_step(B))
    before = await site.run(built_with("old"), shop, orchestrates=False, prepare=tap)
    await site.client.start(built_with("old"), Order(), id="o-1")
    await until(lambda: tap.lost)
    await before.stop()
    tap.loses = None
    await site.run(built_with("new"), shop, orchestrates=False, prepare=tap)
    run = await site.finish(built_with("new"), id="o-1")
    assert (run[B].text, run[C].text, shop.calls) == ("old", "new", ["a", "b", "c"])
    (first,), (again,) = tap.lost, await until(lambda: tap.sent(runs_step(B)))
    assert (again.hop, again.input, again.sent_at) == (first.hop, first.input, first.sent_at)


async def test_waiting_client_recovers_a_lost_hop_with_no_orchestrator(site, monkeypatch):
    monkeypatch.setattr(broker_rpc, "FIRST_REMINDER", 0.2)
    shop, order = Shop(), saga()
    tap = Tap(lambda envelope: runs_step(B)(envelope) and not tap.lost)
    await site.run(order, shop, orchestrates=False, prepare=tap)
    assert ((await site.finish(order)).status, shop.calls, len(tap.lost)) == ("completed", ["a", "b", "c"], 1)


@pytest.mark.parametrize("has", [[], [1]], ids=["no definition", "older version"])
async def test_participant_that_lacks_the_version_says_so_and_goes_on_once_it_is_deployed(site, has, monkeypatch):
    monkeypatch.setattr(commands, "DEFER_FOR", 0.2)
    shop, order = Shop(), saga(steps=[A, X, C], version=2)
    await site.run(order, shop)
    outdated = await site.run(*(saga(steps=[A, X], version=v) for v in has), depot_for(shop), orchestrates=False)
    handle = await site.client.start(order, Order())
    await handle.status()

    async def reasons():
        return [note.text for note in await site.history(handle.id) if note.event == "deferred"]

    (reason,) = await until(reasons)
    assert '"depot.x" lacks version 2 of saga "order"' in reason and shop.calls == ["a"]
    await outdated.stop()
    await site.run(order, depot_for(shop), orchestrates=False)
    assert ((await handle.wait(20)).status, shop.calls) == ("completed", ["a", "x", "c"])
    assert await takeovers(site, handle.id) == []


@pytest.mark.parametrize("quick", [True, False])
async def test_hops_travel_in_packs_only_once_the_neighbour_says_that_it_is_quick(site, quick, monkeypatch):
    monkeypatch.setattr(lane, "QUICK", 0.5)  # A busy machine does not make a handler slow.
    shop, order, tap = Shop(), saga(steps=[A, X]), Tap()
    if not quick:
        shop.on["x"] = lambda cmd, ctx: asyncio.sleep(0.55)
    await site.run(order, shop, orchestrates=False, prepare=tap)

    def sizes(matches):
        return [len(message) for message in tap.messages if matches(message[0])]

    def wave():
        return asyncio.gather(*(site.finish(order) for _ in range(30)))

    first = wave()
    await until(lambda: len(tap.sent(runs_step(X))) == 30)
    assert sizes(runs_step(X)) == [1] * 30
    await site.run(order, depot_for(shop), orchestrates=False, prepare=tap)
    await first
    paces = await until(lambda: tap.sent(lambda e: isinstance(e, Pace) and e.contract == X.contract))
    assert {pace.quick for pace in paces} == {quick}
    tap.messages.clear()
    await wave()
    await wave()
    assert max(sizes(lambda e: is_progress(e) and e.step == A.name)) > 1, "no hops were ready together"
    assert (max(sizes(runs_step(X))) > 1) == quick


async def test_queue_of_hops_is_declared_with_its_bound(site):
    tap = Tap()
    await site.run(saga(), Shop(), orchestrates=False, prepare=tap)
    await site.finish(saga())
    await until(lambda: tap.sent(is_progress))
    route = site.topology.markers("order", hops=True)
    unbounded = {"x-queue-type": "quorum", "x-delivery-limit": declaring.DELIVERY_LIMIT}
    with pytest.raises(ChannelPreconditionFailed, match=rf"x-max-length-bytes.*{2**30}"):
        await (await site.channel()).declare_queue(route.queue, durable=True, arguments=unbounded)


async def test_full_queue_of_hops_drops_the_oldest_and_holds_up_no_run(site, monkeypatch):
    monkeypatch.setattr(declaring, "BOUNDED_BYTES", 20_000)
    order, tap = saga(), Tap()
    await site.run(order, Shop(), orchestrates=False, prepare=tap)
    assert {(await site.finish(order, id=f"o-{n}")).status for n in range(10)} == {"completed"}
    await until(lambda: len(tap.sent(is_progress)) == 30)
    await site.run(order)
    await until(lambda: site.sql("SELECT 1 FROM sagaflow.runs WHERE id = 'o-9' AND status = 'completed'"))
    assert await site.sql("SELECT 1 FROM sagaflow.runs WHERE id = 'o-0'") == []
