"""The servers themselves go away, or are reached over TLS."""

import asyncio
from contextlib import AsyncExitStack

import pytest
import trustme

from sagaflow import Client, Retry, Unavailable
from sagaflow.runtime import asker
from sagaflow.servers import Servers
from tests.runtime.support import Order, Shop, Site, saga, until


@pytest.fixture
async def site(own_servers, namespace):
    async with AsyncExitStack() as stack:
        yield await Site(stack, own_servers.broker_url, own_servers.database_url, namespace).open()


@pytest.mark.parametrize("server", ["postgres", "rabbitmq"])
async def test_server_restart_under_load_uses_no_attempt_and_stops_no_run(site, own_servers, server):
    shop, order = Shop(transactional=True), saga(retry=Retry(attempts=1), deadline=5)
    gate = shop.hold("b")
    await asyncio.gather(site.run(order), site.run(shop))
    handles = await asyncio.gather(*(site.client.start(order, Order()) for _ in range(50)))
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


async def test_under_a_memory_alarm_start_fails_in_bounded_time_and_can_be_repeated(site, own_servers, monkeypatch):
    shop, order = Shop(), saga()
    await site.run(order, shop)
    await site.finish(order)
    await asyncio.to_thread(own_servers.rabbitmq.ctl, "set_vm_memory_high_watermark", "0.0000001")
    try:
        monkeypatch.setattr(asker, "SEND_TIMEOUT", 1)
        with pytest.raises(Unavailable, match="short of memory"):
            await site.client.start(order, Order(), id="o-1")
        monkeypatch.undo()
    finally:
        await asyncio.to_thread(own_servers.rabbitmq.ctl, "set_vm_memory_high_watermark", "0.6")
    assert (await site.finish(order, id="o-1")).status == "completed"
    assert [what for run, what in shop.done if run == "o-1"] == ["a", "b", "c"]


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
