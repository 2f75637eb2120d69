"""A start that is repeated after its saga has changed mode."""

import asyncio

import pytest

from sagaflow import App, Conflict, DefinitionError
from sagaflow.core.definition.versions import compare
from sagaflow.process.versions import find_orchestrated
from tests.site import A, B, Order, Shop, saga


async def test_first_participant_does_not_repeat_an_orchestrated_run(site):
    shop, old, new = Shop(), saga(steps=[A], mode="orchestrated"), saga(steps=[B], version=2)
    before = await site.run(old, shop)
    await site.finish(old, id="o-1")
    await before.stop()
    await site.run(old, new, shop)
    assert (await site.finish(new, id="o-1")).version == 1
    with pytest.raises(Conflict):
        await site.client.start(new, Order(n=1), id="o-1")
    assert [(await site.finish(one, id="o-2")).version for one in (new, old)] == [2, 2]
    assert shop.calls == ["a", "b"]


async def test_orchestrator_does_not_repeat_a_run_whose_hops_it_has_not_read(site, monkeypatch):
    shop, old, new = Shop(), saga(steps=[A]), saga(steps=[B], mode="orchestrated", version=2)
    before = await site.work(old, shop)
    for handle in await site.client.start_many(old, [Order(n=n) for n in range(30)], id=lambda order: str(order.n)):
        await handle.wait(20)
    await before.stop()
    with pytest.raises(DefinitionError, match="Keep its choreographed version"):
        await site.run(new)
    monkeypatch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.01)
    await site.client.start(new, Order(n=29), id="29")
    slow = await site.run(old, new, shop, prepare=hops_come_late)
    assert (await site.finish(new, id="new")).version == 2
    assert ((await site.client.handle(new, "29").wait(20)).version, shop.calls) == (1, [*"a" * 30, "b"])
    await slow.stop()


def hops_come_late(environment):
    consume = environment.transport.consume

    async def late(routes, receive, **options):
        if ".hops." in routes[0].queue:
            await asyncio.sleep(0.3)
        return await consume(routes, receive, **options)

    environment.transport.consume = late


async def test_orchestrated_version_cannot_be_dropped_while_its_runs_are_on_record(site):
    shop, old, new = Shop(), saga(steps=[A], mode="orchestrated"), saga(steps=[A], version=2)
    before = await site.run(old, shop)
    await site.finish(old)
    both, store = App(sagas=[old, new]), before.environment.database.runs(site.settings.namespace)
    assert [one.state for one in compare(both, [], await find_orchestrated(both, store))] == ["in_use", "current"]
    await before.stop()
    for start in (site.run(new), site.work(new, shop), site.run(saga(steps=[A]))):
        with pytest.raises(DefinitionError, match="Keep the orchestrated definition"):
            await start
    await site.sql("DELETE FROM sagaflow.runs WHERE namespace = $1", site.settings.namespace)
    await site.run(new, shop)
