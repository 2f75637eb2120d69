"""The kinds of fault. Each breaks something, and yields at the moment from which recovery is timed."""

import asyncio
import random
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import NamedTuple

import aio_pika
from aio_pika.abc import AbstractIncomingMessage

from chaos.apps import sagas
from chaos.stage import NAMESPACE, Stage
from sagaflow.process.queues import all_queues
from sagaflow.transport.topology import Topology
from workers.contracts import charge, reserve

TOPOLOGY = Topology(NAMESPACE)
# Not the queues of events: a published event exists only in the broker.
PURGEABLE = [spec.routes[0].queue for spec in all_queues(sagas, TOPOLOGY)]


class Blow(NamedTuple):
    stage: Stage
    target: str
    seconds: float


@asynccontextmanager
async def kill_process(blow: Blow) -> AsyncIterator[None]:
    blow.stage.fleet.check(blow.target)
    blow.stage.fleet.kill(blow.target)
    yield
    await blow.stage.start(blow.target)


@asynccontextmanager
async def pause_process(blow: Blow) -> AsyncIterator[None]:
    blow.stage.fleet.signal(blow.target, signal.SIGSTOP)
    await asyncio.sleep(blow.seconds)
    blow.stage.fleet.signal(blow.target, signal.SIGCONT)
    yield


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
async def kill_database(blow: Blow) -> AsyncIterator[None]:
    await asyncio.to_thread(blow.stage.servers.postgres.kill)
    await asyncio.sleep(blow.seconds)
    await asyncio.to_thread(blow.stage.servers.postgres.start)
    yield


@asynccontextmanager
async def cut_connections(blow: Blow) -> AsyncIterator[None]:
    for proxy in blow.stage.broker_proxies if blow.target == "to the broker" else [blow.stage.database_proxy]:
        proxy.cut()
    yield


@asynccontextmanager
async def freeze_connections(blow: Blow) -> AsyncIterator[None]:
    proxies = blow.stage.broker_proxies if blow.target == "to the broker" else [blow.stage.database_proxy]
    for proxy in proxies:
        proxy.freeze()
    await asyncio.sleep(blow.seconds)
    for proxy in proxies:
        proxy.thaw()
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


class Kind(NamedTuple):
    name: str
    strike: Callable[[Blow], AbstractAsyncContextManager[None]]
    targets: list[str]
    weight: int
    longest: float = 0
    """How long it may last."""
    limit: float | None = None
    """Within this many seconds, runs must have moved again."""
    excludes: str | None = None
    """Faults that name one thing here, or else have one target, take turns."""

    def blow(self, stage: Stage, dice: random.Random) -> Blow:
        return Blow(stage, dice.choice(self.targets), dice.uniform(0.1, 1) * self.longest)


def kinds(stage: Stage) -> list[Kind]:
    orchestrators = [name for name in stage.fleet.commands if name.startswith("orchestrator")]
    workers = [name for name in stage.fleet.commands if name not in orchestrators]
    nodes = [f"node {number}" for number, _ in enumerate(stage.servers.nodes, 1)]
    links = ["to the broker", "to PostgreSQL"]
    found = [
        Kind("repeat commands", repeat_commands, ["stock and money"], 5, excludes="broker"),
        Kind("SIGKILL a worker", kill_process, workers, 22, limit=15),
        Kind("SIGKILL an orchestrator", kill_process, orchestrators, 12, limit=15),
        Kind("SIGSTOP a worker", pause_process, workers, 10, 15),
        Kind("SIGSTOP an orchestrator", pause_process, orchestrators, 5, 15),
        Kind("cut connections", cut_connections, links, 16),
        Kind("freeze connections", freeze_connections, links, 6, 15),
        Kind("purge queues", purge_queues, ["queues"], 6, excludes="broker"),
        Kind("kill PostgreSQL", kill_database, ["PostgreSQL"], 3, 3, limit=10),
        Kind("kill the whole broker", kill_broker, ["broker"], 1, 2, limit=10, excludes="broker"),
        Kind("kill a broker node", kill_node, nodes, 3, 3, limit=15, excludes="broker"),
    ]
    return found if len(nodes) > 1 else found[:-1]
