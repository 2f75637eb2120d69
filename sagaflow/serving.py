"""The life of an orchestrator or worker process: connect, run, drain, close."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from dataclasses import replace

from sagaflow.client.client import Client
from sagaflow.concurrency.tasks import Tasks
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.logs import get_logger
from sagaflow.orchestrator.orchestrator import Orchestrator
from sagaflow.orchestrator.relay import StandaloneRelay
from sagaflow.process import clock
from sagaflow.process.backends import connect
from sagaflow.process.environment import CONCURRENCY, CONNECTIONS, Environment
from sagaflow.process.role import ProcessRole
from sagaflow.settings import Settings
from sagaflow.transport.local import Local
from sagaflow.worker.startup import adapter_of
from sagaflow.worker.worker import Worker

GRACE = 25.0
"""Under the 30 s that Kubernetes allows by default."""
BRING_BACK_EVERY = 60.0


@asynccontextmanager
async def serve(
    app: App,
    environment: Environment,
    *,
    sagas: bool = True,
    participants: bool = True,
    relay: bool = False,
    together: bool = True,
    grace: float = GRACE,
) -> AsyncIterator[list[ProcessRole]]:
    """Run the app during the block. Leaving it normally drains for up to `grace` seconds.

    Unless `together` is False, sagas reach the participants in this process with no broker: see `process.shortcut`.
    """
    if participants and app.participants:
        app.check()
    async with AsyncExitStack() as stack:
        await _open_database(stack, environment)
        here, elsewhere = await _by_database(app, environment) if participants else ([], [])
        for other, _ in elsewhere:
            await _open_database(stack, other)
        # The roles are made only now, because they may read the clock.
        roles: list[ProcessRole] = []
        if sagas and app.sagas:
            roles.append(orchestrator := Orchestrator(app, environment))
            if here and together:
                # The worker comes first, so that its participants are open before it is given a command.
                roles.insert(0, worker := Worker(_with_only(app, here), environment, orchestrator.work))
                orchestrator.pipeline.connect(worker.shortcut_to(orchestrator.pipeline))
        if relay or environment.service_url:
            roles.append(StandaloneRelay(environment))
        if here and not (together and sagas and app.sagas):
            roles.append(Worker(_with_only(app, here), environment))
        for other, theirs in elsewhere:
            roles += (Worker(_with_only(app, theirs), other), StandaloneRelay(other))
        stack.push_async_callback(environment.transport.close)
        await environment.transport.open()
        # Every queue is bound before anything is consumed, so that no event is published ahead of its subscriber.
        for role in roles:
            await role.prepare()
        for role in roles:
            stack.push_async_callback(role.close)
            await role.start()
        yield roles
        try:
            async with asyncio.timeout(grace):
                await asyncio.gather(*(role.drain() for role in roles))
        except TimeoutError:
            get_logger().warning("work is still running after the grace period; another process will take it up")


async def _by_database(
    app: App, environment: Environment
) -> tuple[list[Participant], list[tuple[Environment, list[Participant]]]]:
    """The participants whose inbox is in this database. Then the others, with an environment for each database."""
    here: list[Participant] = []
    elsewhere: dict[str, tuple[Environment, list[Participant]]] = {}
    for participant in app.participants.values():
        adapter = adapter_of(participant)
        if adapter is None or adapter.url == environment.service_url or await adapter.is_on(environment.database):
            here.append(participant)
            continue
        if adapter.url not in elsewhere:
            database = adapter.database(environment.connections)
            elsewhere[adapter.url] = replace(environment, database=database, service_url=adapter.url), []
        elsewhere[adapter.url][1].append(participant)
    return here, list(elsewhere.values())


def _with_only(app: App, participants: list[Participant]) -> App:
    part = copy(app)
    part.participants = {participant.name: participant for participant in participants}
    return part


async def _open_database(stack: AsyncExitStack, environment: Environment) -> None:
    """Then follow its clock, and mend what a clock that was ahead has left in it."""
    stack.push_async_callback(environment.database.close)
    await environment.database.open(migrate=environment.migrate)
    stack.push_async_callback((duties := Tasks()).cancel)
    admin = environment.database.admin(environment.namespace)
    await environment.database_clock.start()
    await admin.bring_back_times()  # Before any command is compared with the watermark.
    duties.every(clock.SYNC_EVERY, environment.database_clock.sync)
    duties.every(BRING_BACK_EVERY, admin.bring_back_times)


@asynccontextmanager
async def running(
    app: App,
    *,
    broker_url: str | Sequence[str] | None = None,
    database_url: str | None = None,
    namespace: str | None = None,
    concurrency: int = CONCURRENCY,
    connections: int = CONNECTIONS,
    grace: float = GRACE,
) -> AsyncIterator[Client]:
    """Run the app's sagas and participants in this event loop, and give a client for them.

    With no URLs, here or in SAGAFLOW_*, or with an SQLite URL, it is embedded and needs no servers.
    """
    settings = Settings.load(broker_url, database_url, namespace)
    environment = connect(settings, may_embed=True, concurrency=concurrency, connections=connections)
    transport = environment.transport.sibling() if isinstance(environment.transport, Local) else None
    async with (
        serve(app, environment, grace=grace),
        Client(settings.broker_url, namespace=settings.namespace, transport=transport) as client,
    ):
        yield client
