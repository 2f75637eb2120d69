"""A web request must not hang on the broker."""

import asyncio

import pytest

from chaos.proxy import Proxy
from sagaflow import SyncClient, Unavailable
from sagaflow.client import rpc
from tests.site import Order, Shop, saga, until


@pytest.fixture(autouse=True)
def no_other_limit(monkeypatch):
    monkeypatch.setattr(rpc, "SEND_TIMEOUT", 1000)
    monkeypatch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 1000)


async def works(call):
    try:
        return await call()
    except Unavailable:
        return None


async def test_calls_fail_while_the_broker_refuses_connections_and_work_again_afterwards(site):
    await site.run(order := saga(), Shop())
    await site.finish(order, id="o-1")
    async with Proxy(site.settings.broker_url) as proxy:
        client = await site.new_client(proxy.url)
        handle = client.handle(order, "o-1")
        proxy.refusing = True
        proxy.cut()
        calls = [client.start(order, Order()), client.start("order", {}), client.list(order, timeout=1000)]
        calls += [handle.status(1000), handle.signal("go", timeout=1000), handle.cancel(timeout=1000)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert all(isinstance(error, Unavailable) and "broker" in str(error) for error in errors), errors
        proxy.refusing = False
        assert (await until(lambda: works(handle.status))).status == "completed"


async def test_timeout_bounds_a_start_that_the_broker_does_not_confirm_or_no_orchestrator_records(site):
    order = saga()
    assert not (await site.client.start(order, Order(), id="o-1", timeout=5)).recorded
    async with Proxy(site.settings.broker_url) as proxy:
        client = await site.new_client(proxy.url)
        proxy.freeze()
        with pytest.raises(Unavailable, match="did not confirm it within 0.2 s"):
            await client.start(order, Order(), timeout=0.2)
        with SyncClient(proxy.url) as blocking, pytest.raises(Unavailable, match="within 0.2 s"):
            await asyncio.to_thread(blocking.start, order, Order(), timeout=0.2)
        proxy.thaw()


async def test_blocking_client_connects_once_the_broker_is_back(site):
    await site.run(order := saga(), Shop())
    async with Proxy(site.settings.broker_url) as proxy:
        proxy.refusing = True
        blocking = SyncClient(proxy.url, namespace=site.settings.namespace)
        with pytest.raises(Unavailable, match="Cannot connect"):
            await asyncio.to_thread(blocking.start, order, Order())
        proxy.refusing = False
        assert (await asyncio.to_thread(blocking.start, order, Order())).recorded
        await asyncio.to_thread(blocking.close)
