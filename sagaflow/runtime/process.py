"""The life of an orchestrator or worker process: connect, run, drain, close."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from sagaflow.core.app import App
from sagaflow.logs import get_logger
from sagaflow.runtime.environment import CONCURRENCY, CONNECTIONS, Environment
from sagaflow.runtime.orchestrator import Orchestrator
from sagaflow.runtime.role import Role
from sagaflow.runtime.worker import Worker
from sagaflow.settings import Settings
from sagaflow.store.postgres import Postgres
from sagaflow.transport.rabbitmq import RabbitMQ
from sagaflow.transport.topology import Topology

GRACE = 25.0
"""Under the 30 s that Kubernetes allows by default."""


def connect(settings: Settings, *, concurrency: int = CONCURRENCY, connections: int = CONNECTIONS) -> Environment:
    """Check the settings, and name the servers. Nothing is opened yet."""
    transport = RabbitMQ(settings.brokers(), Topology(settings.namespace).dead)
    database = Postgres(settings.database(), connections=connections)
    return Environment(
        namespace=settings.namespace,
        transport=transport,
        database=database,
        concurrency=concurrency,
        connections=connections,
    )


@asynccontextmanager
async def serve(
    app: App, environment: Environment, *, sagas: bool = True, participants: bool = True, grace: float = GRACE
) -> AsyncIterator[list[Role]]:
    """Run the app during the block. Leaving it normally drains for up to `grace` seconds."""
    roles: list[Role] = []
    if sagas and app.sagas:
        roles.append(Orchestrator(app, environment))
    if participants and app.participants:
        app.check()
        roles.append(Worker(app, environment))
    async with AsyncExitStack() as stack:
        for server in (environment.database, environment.transport):
            stack.push_async_callback(server.close)
            await server.open()
        for role in roles:
            stack.push_async_callback(role.close)
            await role.start()
        yield roles
        try:
            async with asyncio.timeout(grace):
                await asyncio.gather(*(role.drain() for role in roles))
        except TimeoutError:
            get_logger().warning("work is still running after the grace period; another process will take it up")
