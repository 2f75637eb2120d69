"""Starts by a caller that has the saga's name and not its definition."""

from sagaflow.transport.rabbitmq.broker import RabbitMQ
from tests.site import A, Order, Shop, saga


async def test_a_burst_of_starts_looks_for_the_saga_once(site, monkeypatch):
    order, asked, depth = saga(steps=[A]), [], RabbitMQ.depth
    await site.run(order, Shop())

    async def counted(self, queue):
        asked.append((self, queue))
        return await depth(self, queue)

    monkeypatch.setattr(RabbitMQ, "depth", counted)
    handles = await site.client.start_many(order.name, [Order().model_dump(mode="json")] * 20)
    looks = [queue for transport, queue in asked if transport is site.client._rpc._transport]
    assert len(looks) == len(set(looks)) == 2
    assert {(await handle.wait(20)).status for handle in handles} == {"completed"}
