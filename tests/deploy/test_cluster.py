"""What a broker cluster does to its clients when nodes come and go."""

import asyncio
from contextlib import AsyncExitStack

from aiormq import Channel

from sagaflow.client import broker_rpc
from sagaflow.core.protocol.messages import Answer
from sagaflow.servers import Servers
from tests.site import A, Order, Shop, Site, saga, until


async def test_runs_survive_a_dead_first_url_and_the_loss_of_the_node_in_use_which_leads_the_queues(namespace):
    shop, order = Shop(transactional=True), saga()
    chain = saga("chain", mode="choreographed")
    with Servers(nodes=3) as servers:
        dead, doomed, _ = servers.nodes
        await asyncio.to_thread(dead.stop)
        async with AsyncExitStack() as stack:
            site = await Site(stack, servers.broker_url, servers.database_url, namespace).open()
            await asyncio.to_thread(dead.start)  # Queues are made on all three nodes.
            settings = site.settings.model_copy(update={"broker_url": ",".join(n.url for n in servers.nodes[1:])})
            await site.run(order, chain, shop, settings=settings, concurrency=2)
            gate = shop.hold("b")
            handles = await asyncio.gather(*(site.client.start(each, Order()) for each in [order, chain] * 20))
            await until(lambda: "b" in shop.calls)
            leaders = await asyncio.to_thread(doomed.ctl, "list_queues", "name", "leader")
            assert f"{site.topology.commands(A.contract, False).queue}\t{doomed.name}" in leaders
            await asyncio.to_thread(doomed.kill)
            gate.set()
            assert {(await handle.wait(60)).status for handle in handles} == {"completed"}
            assert [await site.effects(handle.id) for handle in handles] == [["a", "b", "c"]] * 40


async def test_client_notices_that_its_answers_no_longer_reach_it(site):
    order = saga()
    await site.run(order, Shop())
    await site.finish(order)
    await (await site.channel()).exchange_delete(site.topology.answers("any").exchange)
    assert (await site.finish(order)).status == "completed"


async def test_answer_that_is_lost_after_many_reconnections_is_soon_asked_for_again(site, monkeypatch):
    monkeypatch.setattr(broker_rpc, "FIRST_REMINDER", 0.2)
    shop, order, client, lost = Shop(), saga(), site.client._rpc, []
    gate = shop.hold("c")
    await site.run(order, shop)
    waiting = asyncio.ensure_future((handle := await site.client.start(order, Order())).wait(20))
    for _ in range(10):
        client._ask_all_again()
        await until(lambda: not handle._start.ask_again)
    with monkeypatch.context() as deaf:
        deaf.setattr(client, "on_answer", lost.append)
        gate.set()
        await until(lambda: any(answer.run for answer in lost))
    assert (await waiting).status == "completed"


async def test_answer_that_the_broker_refuses_holds_nothing_up(site):
    channel, route = await (await site.channel()).get_underlay_channel(), site.topology.answers("gone")
    await channel.queue_declare(
        route.queue, exclusive=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"}
    )
    await channel.queue_bind(route.queue, route.exchange, route.key)
    (sent,) = site.client._rpc._publisher.send([Answer(client="gone", request="1")])
    assert await asyncio.wait_for(sent.confirmed, 10)


async def test_request_to_consume_that_is_never_answered_is_made_again(site, monkeypatch):
    consume, hung = Channel.basic_consume, []

    async def hang_once(channel, queue, *args, **options):
        if queue.endswith("do.shop.a") and not hung:
            hung.append(queue)
            await asyncio.Event().wait()
        return await consume(channel, queue, *args, **options)

    monkeypatch.setattr(Channel, "basic_consume", hang_once)
    await site.run(order := saga(), Shop())
    assert ((await site.finish(order)).status, len(hung)) == ("completed", 1)


async def test_queue_that_another_process_is_just_making_is_waited_for(site, monkeypatch):
    declare, refused = Channel.queue_declare, []

    async def refuse_twice(channel, queue, *args, **options):
        if queue.endswith(".dead") and len(refused) < 2:
            refused.append(queue)
            return await declare(channel, f"{queue}.absent", passive=True)
        return await declare(channel, queue, *args, **options)

    monkeypatch.setattr(Channel, "queue_declare", refuse_twice)
    await site.run(order := saga(), Shop())
    assert ((await site.finish(order)).status, len(refused)) == ("completed", 2)
