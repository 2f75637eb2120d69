"""The shop on a real broker, with each service logged in as a user that has only the printed permissions."""

import json
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aio_pika
import pytest
from aiormq.exceptions import ChannelAccessRefused

from sagaflow import App, Client
from sagaflow.ops.permissions import definitions
from sagaflow.process.backends import connect
from sagaflow.serving import serve
from sagaflow.settings import Settings
from sagaflow.transport.topology import Topology
from tests.cli.support import with_login
from tests.shop.conftest import ORDER
from workers import orders, shop
from workers.gateway import PATH_VARIABLE


@pytest.fixture
def locked_down(own_servers, database_url, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv(PATH_VARIABLE, ":memory:")

    def deploy(app):
        found = definitions(app, namespace, "/")
        users = [{"name": entry["user"], "password": "secret", "tags": []} for entry in found["permissions"]]
        (tmp_path / "all.json").write_text(json.dumps({**found, "users": users}))
        own_servers.rabbitmq.ctl("import_definitions", str(tmp_path / "all.json"))

    def url(user):
        return with_login(own_servers.broker_url, f"{namespace}.{user}", "secret")

    return SimpleNamespace(
        deploy=deploy, url=url, settings=lambda user: Settings.load(url(user), database_url, namespace)
    )


async def test_shop_runs_in_both_modes_under_its_permissions(locked_down, namespace):
    locked_down.deploy(shop.app)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serve(orders.app, connect(locked_down.settings("orchestrator"))))
        for name, participant in shop.app.participants.items():
            app = App(sagas=[orders.place_order_choreographed], participants=[participant])
            await stack.enter_async_context(serve(app, connect(locked_down.settings(f"service.{name}")), sagas=False))
        client = await stack.enter_async_context(Client(locked_down.url("client"), namespace=namespace))
        for saga in (orders.place_order, orders.place_order_choreographed):
            for country, status in (("GB", "completed"), ("AQ", "compensated")):
                order, id = ORDER.model_copy(update={"country": country}), f"{saga.name}-{country}"
                for starter in (saga, saga.name):  # The second start is a repeat, by name.
                    assert (await (await client.start(starter, order, id=id)).wait(30)).status == status
                assert (await client.handle(saga, id).wait(30)).status == status


async def test_participant_can_neither_read_anothers_commands_nor_answer_for_it(locked_down, namespace):
    locked_down.deploy(App(sagas=[orders.place_order]))
    topology = Topology(namespace)

    async def attempt(action):
        async with await aio_pika.connect(locked_down.url("service.inventory")) as connection:
            await action(await (await connection.channel()).get_underlay_channel())

    def publish(route):
        return lambda channel: channel.basic_publish(
            b"{}", exchange=route.exchange, routing_key=route.key, mandatory=bool(route.queue)
        )

    ours, theirs = topology.commands("inventory.reserve", False), topology.commands("payments.charge", False)
    replies = topology.replies("place_order", "payments.charge")
    await attempt(lambda channel: channel.basic_get(ours.queue))
    await attempt(publish(topology.replies("place_order", "inventory.reserve")))
    await attempt(publish(topology.events("StockLow")))
    for forbidden in (
        lambda channel: channel.basic_get(theirs.queue),
        lambda channel: channel.basic_get(replies.queue),
        lambda channel: channel.basic_get(topology.dead.queue),
        lambda channel: channel.queue_bind(ours.queue, theirs.exchange, theirs.key),
        lambda channel: channel.queue_delete(ours.queue),
        publish(replies),
        publish(replies._replace(exchange="", key=replies.queue)),
        publish(theirs),
        publish(topology.markers("place_order")),
        publish(topology.requests("place_order")),
        publish(topology.events("RunCompleted")),
    ):
        with pytest.raises(ChannelAccessRefused):
            await attempt(forbidden)
