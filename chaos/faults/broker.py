"""Faults of RabbitMQ and its queues."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aio_pika
from aio_pika.abc import AbstractIncomingMessage

from chaos.apps import sagas
from chaos.faults.blow import Blow, confirm
from chaos.stage import BEHIND_PROXIES, TOPOLOGY
from chaos.waiting import until
from sagaflow.process.queues import all_queues
from workers.contracts import charge, reserve, ship
from workers.orders import place_order

# Not the queues of events: a published event exists only in the broker.
PURGEABLE = [spec.routes[0].queue for spec in all_queues(sagas, TOPOLOGY)]
REFUSABLE = [
    *(TOPOLOGY.commands(step.contract, False).queue for step in (reserve, charge, ship)),
    TOPOLOGY.markers(place_order.name).queue,
]
NO_ROOM = json.dumps({"max-length": 0, "overflow": "reject-publish"})
BALLAST = b"ballast"
"""The body of the messages that keep a queue full. They end as dead letters."""
REFUSAL = re.compile(rb"\x00\x00\x00\x0d\x00\x3c\x00\x78")
"""AMQP's basic.nack, after the length of its frame."""


@asynccontextmanager
async def kill_node(blow: Blow) -> AsyncIterator[None]:
    node = blow.stage.servers.nodes[int(blow.target[-1]) - 1]
    await asyncio.to_thread(node.kill)
    yield
    await asyncio.sleep(blow.seconds)
    await asyncio.to_thread(node.start)


@asynccontextmanager
async def kill_broker(blow: Blow) -> AsyncIterator[None]:
    nodes = blow.stage.servers.nodes
    await asyncio.gather(*(asyncio.to_thread(node.kill) for node in nodes))
    await asyncio.sleep(blow.seconds)
    await asyncio.gather(*(asyncio.to_thread(node.start) for node in nodes))
    yield


@asynccontextmanager
async def purge_queues(blow: Blow) -> AsyncIterator[None]:
    """A queue with consumers is mostly empty, so it goes round until it has destroyed something."""
    async with await aio_pika.connect(blow.stage.servers.rabbitmq.url) as connection:
        channel = await (await connection.channel()).get_underlay_channel()
        for _ in range(20):
            if lost := sum([(await channel.queue_purge(queue)).message_count or 0 for queue in PURGEABLE]):
                blow.stage.purged += lost
                break
    yield


@asynccontextmanager
async def repeat_commands(blow: Blow) -> AsyncIterator[None]:
    """Tap the commands that move stock and money, and publish each twice more."""
    routes = [TOPOLOGY.commands(step.contract, urgent) for step in (reserve, charge) for urgent in (False, True)]
    async with await aio_pika.connect(blow.stage.servers.rabbitmq.url) as connection:
        channel, seen = await connection.channel(), list[AbstractIncomingMessage]()
        tap = await channel.declare_queue(exclusive=True)
        for route in routes:
            await tap.bind(route.exchange, route.key)
        with suppress(TimeoutError):
            async with asyncio.timeout(10), tap.iterator(no_ack=True) as messages:
                while len(seen) < 100:
                    seen.append(await anext(messages))
        for message in seen:
            exchange = await channel.get_exchange(message.exchange or "", ensure=False)
            for _ in range(2):
                await exchange.publish(aio_pika.Message(message.body, delivery_mode=2), message.routing_key or "")
    yield


@asynccontextmanager
async def refuse_messages(blow: Blow) -> AsyncIterator[None]:
    """A policy leaves the queue no room, and ballast keeps it over that limit while its consumers go on."""
    node, queues = blow.stage.servers.rabbitmq, f"^({re.escape(blow.target)}|{re.escape(TOPOLOGY.dead.queue)})$"

    async def fill() -> bool:
        with blow.stage.looking_for(REFUSAL, *BEHIND_PROXIES) as seen:
            await _add_ballast(node.url, blow.target)
            return await until(seen.is_set, 5)

    await asyncio.to_thread(node.ctl, "set_policy", "no-room", queues, NO_ROOM, "--apply-to", "queues")
    try:
        await confirm(fill, "the broker refused no process's message")
        await asyncio.sleep(blow.seconds)
    finally:
        await asyncio.to_thread(node.ctl, "clear_policy", "no-room")
    yield


async def _add_ballast(url: str, queue: str) -> None:
    """Leave a message in the queue that counts toward its length, and that no consumer can take.

    A quorum queue does not count what it has delivered, so with consumers it is never full. It does count a rejected
    message until the dead-letter queue has taken it. So that queue is filled first, under the same policy.
    """
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        with suppress(aio_pika.exceptions.DeliveryError):  # Earlier ballast has filled it.
            await channel.default_exchange.publish(aio_pika.Message(BALLAST), TOPOLOGY.dead.queue)

        async def reject_ballast(message: AbstractIncomingMessage) -> None:
            if message.body == BALLAST:
                await message.reject()
                rejected.set()

        # This consumer goes before all others. What else it takes goes back to the queue when its connection closes.
        rejected = asyncio.Event()
        await (await channel.get_queue(queue)).consume(reject_ballast, arguments={"x-priority": 100})
        with suppress(aio_pika.exceptions.DeliveryError):
            await channel.default_exchange.publish(aio_pika.Message(BALLAST), queue)
            await until(rejected.is_set, 5)
