"""Real processes get SIGKILL at the worst moments. Resends are off, except for a command that was never sent."""

import asyncio
import signal

import pytest

from sagaflow.core.protocol import wire
from tests.faults.doomed import POISON, sagas
from tests.processes import Processes
from tests.site import Order, Shop

ORCHESTRATED, CHOREOGRAPHED = sagas


@pytest.fixture
def doomed(site, tmp_path, short_leases, no_resends):
    settings = site.settings
    with Processes(tmp_path, settings.broker_url, settings.database_url, settings.namespace) as processes:
        yield lambda point, role, *options: asyncio.to_thread(
            processes.start(role, "tests.faults.doomed:app", *options, env={"DIE_AT": point}).ready
        )


@pytest.mark.parametrize(
    ("point", "order"),
    [*((point, ORCHESTRATED) for point in ("commit", "publish", "ack")), ("ack", CHOREOGRAPHED)],
    ids=lambda value: getattr(value, "name", value),
)
async def test_orchestrator_killed_before_a_point_is_replaced_unaided(site, doomed, point, order):
    await site.work(*sagas, shop := Shop(transactional=True))
    orchestrator = await doomed(point, "orchestrator")
    handle = await site.client.start(order, Order())
    assert await asyncio.to_thread(orchestrator.wait) == -signal.SIGKILL
    await site.run(*sagas)
    assert ((await site.record_of(handle)).status, shop.calls) == ("completed", ["a", "b", "c"])


@pytest.mark.parametrize("order", sagas, ids=lambda order: order.name)
async def test_worker_killed_before_its_reply_is_not_run_again(site, doomed, order):
    await site.run(*sagas)
    worker = await doomed("reply", "worker")
    starting = asyncio.ensure_future(site.client.start(order, Order()))
    assert await asyncio.to_thread(worker.wait) == -signal.SIGKILL
    await site.work(*sagas, shop := Shop(transactional=True))
    assert (await site.record_of(await starting)).status == "completed"
    assert (shop.calls, await site.effects()) == (["b", "c"], ["a", "b", "c"])


@pytest.mark.parametrize("order", sagas, ids=lambda order: order.name)
async def test_input_that_kills_real_workers_stops_only_its_own_run(site, doomed, order):
    await site.run(*sagas)
    await doomed("poison", "worker", "--processes", 2)
    await site.finish(order)  # Its step is now known to be quick, so commands come in packs.
    handles = await site.client.start_many(
        order, [Order(n=n) for n in range(10, 10 + wire.PACK_SIZE)] + [Order(n=POISON)]
    )
    *others, culprit = [await handle.wait(90) for handle in handles]
    assert (culprit.reason, culprit.failure.code) == ("error", "crashed")
    assert [await site.effects(run.id) for run in others] == [["a", "b", "c"]] * wire.PACK_SIZE
