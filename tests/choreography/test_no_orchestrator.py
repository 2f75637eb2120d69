"""A thousand orders through worker processes that are killed, with no orchestrator until they have all ended."""

import asyncio
import signal
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import asyncpg
import pytest

from tests.choreography.services import Order, place
from tests.conftest import empty_database
from tests.processes import Processes
from tests.site import until

SERVICES = ("stock", "bank", "post")
EFFECTS = {
    None: ["reserve", "charge", "ship"],
    "reserve": [],
    "charge": ["reserve", "-reserve"],
    "ship": ["reserve", "charge", "-charge", "-reserve"],
}
KILLS = {200: "reserve", 400: "charge", 600: "ship", 303: "-charge", 502: "-reserve"}
ORDERS = {
    f"order-{n}": Order(
        fails_at=[*EFFECTS][n % 4],
        stumbles_at=dict(enumerate(["reserve", "charge", "ship", "-charge", "-reserve"])).get(n % 25),
        kills_at=KILLS.get(n),
    )
    for n in range(1000)
}
ENDINGS = {id: ("compensated" if order.fails_at else "completed", order.fails_at) for id, order in ORDERS.items()}


@pytest.fixture
def databases(servers):
    with ExitStack() as stack:
        yield {name: stack.enter_context(empty_database(servers.database_url)) for name in SERVICES}


@contextmanager
def supervised(processes, databases):
    """Run a worker for each service, and replace any that dies. Give the list of how they died."""

    def start(name):
        env = {"SAGAFLOW_DATABASE_URL": databases[name]}
        return processes.start("worker", f"tests.choreography.services:{name}", "--connections", 8, env=env)

    def replace_the_dead():
        for name, worker in workers.items():
            if worker.code is not None:
                deaths.append(worker.code)
                workers[name] = start(name)

    workers, deaths = {name: start(name) for name in SERVICES}, []
    watching = asyncio.create_task(until(replace_the_dead, None))
    try:
        yield deaths
    finally:
        watching.cancel()


async def audit(databases):
    rows = []
    for url in databases.values():
        connection = await asyncpg.connect(url)
        rows += await connection.fetch("SELECT at, run, what FROM effects")
        await connection.close()
    effects = defaultdict(list)
    for _, run, what in sorted(map(tuple, rows)):
        effects[run].append(what)
    return {id: effects[id] for id in ORDERS}


@pytest.mark.slow
async def test_thousand_orders_end_well_through_kills_and_a_later_orchestrator_catches_up(site, databases, tmp_path):
    settings, env = site.settings, {"DEATHS": str(tmp_path)}
    effects = {id: EFFECTS[order.fails_at] for id, order in ORDERS.items()}
    with (
        Processes(tmp_path, settings.broker_url, settings.database_url, settings.namespace, env=env) as processes,
        supervised(processes, databases) as deaths,
    ):
        handles = await asyncio.gather(*(site.client.start(place, order, id=id) for id, order in ORDERS.items()))
        runs = await asyncio.gather(*(handle.wait(300) for handle in handles))
        assert deaths == [-signal.SIGKILL] * len(KILLS)
        assert {run.id: (run.status, run.failure and run.failure.code) for run in runs} == ENDINGS
        assert await audit(databases) == effects

        # The workers stay up: one that has told the client may still owe the orchestrator its last hop.
        orchestrator = processes.start("orchestrator", "tests.choreography.services:orders")
        await asyncio.to_thread(orchestrator.ready)

        async def has_caught_up():
            ((ended,),) = await site.sql("SELECT count(*) FROM sagaflow.runs WHERE status LIKE 'comp%ed'")
            return ended == len(ORDERS)

        await until(has_caught_up, 60)
        records = await asyncio.gather(*(site.client.handle(place, id).status(60) for id in ORDERS))
    assert [(run.status, run.failure, run.steps, run.flags) for run in records] == [
        (run.status, run.failure, run.steps, ()) for run in runs
    ]
    assert (await audit(databases), await site.depth(site.topology.dead)) == (effects, 0)
