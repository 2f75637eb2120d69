"""Deploying new versions of a saga while runs are under way."""

import asyncio
import itertools

import pytest

from sagaflow import DefinitionError
from tests.site import A, B, C, Order, Shop, saga, until


@pytest.mark.slow
async def test_rolling_deploy_under_load_finishes_every_run_on_its_own_version(site):
    shop, old, new = Shop(transactional=True), saga(steps=[A, B]), saga(steps=[A, C, B], version=2)
    numbers, runs, clients_have = itertools.count(), [], [old]

    async def load():
        while clients_have:
            runs.append(await site.finish(clients_have[next(numbers) % len(clients_have)]))

    async def more_runs():
        goal = len(runs) + 60
        await until(lambda: len(runs) >= goal, 60)

    await site.run(shop)
    fleet = [await site.run(old) for _ in range(2)]
    customers = [asyncio.create_task(load()) for _ in range(20)]
    await more_runs()
    for _ in range(2):
        fleet.append(await site.run(old, new))
        clients_have[:] = [old, new]  # Clients are upgraded before the last old orchestrator has gone.
        await more_runs()
        await fleet.pop(0).stop()
    await more_runs()
    clients_have.clear()
    await asyncio.gather(*customers)

    rows = await site.sql("SELECT run, string_agg(what, '' ORDER BY seq) FROM effects GROUP BY run")
    assert dict(map(tuple, rows)) == {run.id: {1: "ab", 2: "acb"}[run.version] for run in runs}
    assert {run.status for run in runs} == {"completed"} and {run.version for run in runs} == {1, 2}
    assert (await site.finish(old)).version == 2


async def test_orchestrator_refuses_a_changed_step_list_only_while_that_version_has_live_runs(site):
    shop, order, changed = Shop(), saga(steps=[A, B]), saga(steps=[A, C])
    gate = shop.hold("b")
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    with pytest.raises(DefinitionError, match="version 1: its steps have changed, .* in use by 1 run"):
        await site.run(changed)
    await site.run(saga(steps=[A, B], deadline=5, on_failure="stop"))
    gate.set()
    assert (await handle.wait(20)).status == "completed"
    assert (await site.run(changed)).roles
