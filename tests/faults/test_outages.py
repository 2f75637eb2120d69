"""The servers themselves go away, or are reached over TLS."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import trustme

from sagaflow import Client, Retry, Unavailable
from sagaflow.client import rpc
from sagaflow.concurrency import outage
from sagaflow.servers import Servers
from sagaflow.transport import declaring
from tests.site import B, Order, Shop, Site, in_each_mode, saga, until


@pytest.fixture
async def site(own_servers, namespace):
    async with AsyncExitStack() as stack:
        yield await Site(stack, own_servers.broker_url, own_servers.database_url, namespace).open()


@pytest.mark.parametrize("server", ["postgres", "rabbitmq"])
async def test_server_restart_under_load_uses_no_attempt_and_stops_no_run(site, own_servers, server, monkeypatch):
    if server == "postgres":  # Fifty tries fit in the outage, and a message that went back twice would be dead.
        monkeypatch.setattr(outage, "LONGEST_PAUSE", 0.1)
        monkeypatch.setattr(declaring, "DELIVERY_LIMIT", 1)
    shop, orders = Shop(transactional=True), in_each_mode(retry=Retry(attempts=1), deadline=5)
    gate = shop.hold("b")
    await asyncio.gather(site.run(*orders), site.work(*orders, shop))
    handles = await asyncio.gather(*(site.client.start(order, Order()) for order in orders * 25))
    await until(lambda: "b" in shop.calls)
    await asyncio.to_thread(getattr(own_servers, server).stop)
    try:
        gate.set()
        await asyncio.sleep(5)  # The outage outlasts the deadline.
    finally:
        await asyncio.to_thread(getattr(own_servers, server).start)
    assert {(await handle.wait(60)).status for handle in handles} == {"completed"}
    rows = await site.sql("SELECT count(*) FROM effects WHERE run = ANY ($1) GROUP BY run", [h.id for h in handles])
    assert [row[0] for row in rows] == [3] * 50 and await site.depth(site.topology.dead) == 0


async def test_under_a_memory_alarm_start_fails_in_bounded_time_and_consumers_keep_acking(
    site, own_servers, monkeypatch
):
    shop, orders, route, acks = Shop(), in_each_mode(), site.topology.requests("backlog"), []
    transport = (await site.run(*orders, shop)).environment.transport
    await asyncio.gather(*map(site.finish, orders), *(transport.publish(route, b"{}") for _ in range(10)))
    await asyncio.to_thread(own_servers.rabbitmq.ctl, "set_vm_memory_high_watermark", "0.0000001")
    try:
        blocked = asyncio.create_task(transport.publish(route, b"{}"))
        with monkeypatch.context() as patch:
            patch.setattr(rpc, "SEND_TIMEOUT", 1)
            for order in orders:
                with pytest.raises(Unavailable, match="short of memory"):
                    await site.client.start(order, Order(), id=order.name)
        # With a prefetch of one, each message comes only after the broker has read the ack of the one before.
        await transport.consume([route], lambda got: acks.append(asyncio.create_task(got.ack())), prefetch=1)
        await until(lambda: len(acks) >= 10)
        assert not blocked.done()
    finally:
        await asyncio.to_thread(own_servers.rabbitmq.ctl, "set_vm_memory_high_watermark", "0.6")
    await blocked
    for order in orders:
        assert (await site.finish(order, id=order.name)).status == "completed"
        assert [what for run, what in shop.done if run == order.name] == ["a", "b", "c"]


@pytest.fixture
def short_consumer_timeout(own_servers):
    """Each channel reads these as it opens. By default they are half an hour and a minute."""

    def configure(timeout, tick):
        settings = f"[{{consumer_timeout, {timeout}}}, {{channel_tick_interval, {tick}}}]"
        own_servers.rabbitmq.ctl("eval", f"application:set_env([{{rabbit, {settings}}}]).")

    configure(1000, 200)
    yield
    configure(1_800_000, 60_000)


async def test_handler_that_outlasts_the_consumer_timeout_has_one_effect(site, short_consumer_timeout, caplog):
    shop, orders = Shop(transactional=True), in_each_mode(retry=Retry(attempts=1))
    gate = shop.hold("b")
    await site.run(*orders)
    transport = (await site.work(*orders, shop)).environment.transport
    handles = [await site.client.start(order, Order()) for order in orders]
    await until(lambda: shop.calls.count("b") == 2)
    queue = site.topology.commands(B.contract, False).queue
    with caplog.at_level("INFO", "sagaflow"):
        await until(lambda: f"event='consuming again' queue='{queue}'" in caplog.messages)
    gate.set()
    for handle, order in zip(handles, orders, strict=True):
        assert ((await handle.wait(30)).status, await site.effects(handle.id)) == ("completed", ["a", "b", "c"])
        assert (await site.finish(order)).status == "completed"
    await until(lambda: transport.is_consuming)
    assert (shop.calls.count("b"), await site.depth(site.topology.dead)) == (4, 0)


async def test_runs_complete_over_tls_and_an_untrusted_broker_is_refused(tmp_path, namespace):
    authority = trustme.CA()
    certificate = authority.issue_cert("localhost")
    files = tmp_path / "ca.pem", tmp_path / "cert.pem", tmp_path / "key.pem"
    for blob, file in zip(
        (authority.cert_pem, certificate.cert_chain_pems[0], certificate.private_key_pem), files, strict=True
    ):
        blob.write_to_path(file)
    with Servers(tls=files) as servers:
        async with AsyncExitStack() as stack:
            with pytest.raises(Unavailable, match="certificate verify failed"):
                await stack.enter_async_context(Client(servers.tls_broker_url))
            url = f"{servers.tls_broker_url}?cafile={files[0]}"
            site, order = await Site(stack, url, servers.database_url, namespace).open(), saga()
            await site.run(order, Shop())
            assert (await site.finish(order)).status == "completed"
