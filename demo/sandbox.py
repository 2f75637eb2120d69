"""A namespace and a database that last as long as the demo, so that it leaves other data on the servers alone."""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import asyncpg

from demo import DemoError
from sagaflow.core.protocol.errors import SagaflowError
from sagaflow.servers import Servers
from sagaflow.settings import Settings, address
from sagaflow.store.postgres.connector import Connector
from sagaflow.transport.rabbitmq.link import Link
from sagaflow.transport.topology import Route, Topology
from workers.shop import app


@contextmanager
def sandbox(say: Callable[[str], object]) -> Iterator[Settings]:
    """On the servers that the SAGAFLOW_* URLs name, and on private ones where they name none."""
    name = f"sagaflow_demo_{secrets.token_hex(4)}"
    settings = Settings.load(namespace=name)
    with ExitStack() as cleanup:
        if not (settings.broker_url and settings.database_url):
            say("Starting a private RabbitMQ and PostgreSQL.")
            servers = cleanup.enter_context(Servers(progress=say))
            settings = Settings.load(
                settings.broker_url or servers.broker_url, settings.database_url or servers.database_url, name
            )
        brokers, admin_url = settings.brokers(), settings.database()
        database_url = urlsplit(admin_url)._replace(path=f"/{name}").geturl()
        say(f"Broker:   {address(brokers[0])}, namespace {name}\nDatabase: {address(database_url)}")

        asyncio.run(_delete_routes(brokers, []))  # A broker that is out of reach shows before anything is made.
        cleanup.callback(lambda: asyncio.run(_delete_routes(brokers, list(_routes(Topology(name))))))
        asyncio.run(_administer(admin_url, f"CREATE DATABASE {name}"))
        cleanup.callback(lambda: asyncio.run(_administer(admin_url, f"DROP DATABASE {name} WITH (FORCE)")))
        yield Settings.load(brokers, database_url, name)


async def _administer(url: str, statement: str) -> None:
    try:
        connection = await Connector(url, may_be_read_only=False).connect()
        try:
            await connection.execute(statement)
        finally:
            await connection.close()
    except (SagaflowError, OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise DemoError(
            f"Cannot {statement} at {address(url)}: {str(error) or 'no answer'}. Check that the server is running and "
            "that this user may create databases, or unset SAGAFLOW_DATABASE_URL to use a private server."
        ) from None


def _routes(topology: Topology) -> Iterator[Route]:
    """AMQP cannot list what a broker has, so the names are worked out from the shop."""
    for name, versions in app.sagas.items():
        yield from (
            topology.requests(name),
            topology.starts(name),
            topology.markers(name),
            topology.markers(name, True),
        )
        yield from (topology.trigger(name, event) for saga in versions.values() for event in saga.triggers)
        for contract in {step.contract for saga in versions.values() for step in saga.plan.steps}:
            yield topology.replies(name, contract)
            yield from (topology.commands(contract, urgent) for urgent in (False, True))
    for name, participant in app.participants.items():
        yield from (topology.subscription(name, each.event) for each in participant.subscriptions.values())
    yield from (topology.answers("any"), topology.dead)


async def _delete_routes(brokers: list[str], routes: list[Route]) -> None:
    link = Link(brokers, "sagaflow demo")
    try:
        channel = await link.channel()
        with link.faults():
            for queue in dict.fromkeys(route.queue for route in routes if route.durable):
                await channel.queue_delete(queue)
            for exchange in {route.exchange for route in routes}:
                await channel.exchange_delete(exchange)
    finally:
        await link.close()
