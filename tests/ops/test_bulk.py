"""Choosing the runs for an action on many."""

from sagaflow import Failed
from sagaflow.core.protocol.messages import Verb
from sagaflow.ops import bulk
from sagaflow.store.runs import Filter
from tests.site import A, Shop, always, saga


async def test_run_that_leaves_its_stop_during_the_search_is_not_chosen_for_a_retry(site, console, monkeypatch):
    shop, order = Shop(), saga(steps=[A], on_failure="stop")
    shop.on["a"] = always(Failed("not today"))
    await site.run(order, shop)
    moves, stays = await site.finish(order), await site.finish(order)
    store = (await console()).runs
    find = store.find

    async def find_and_fall_behind(wanted, limit):
        ids = await find(wanted, limit)
        await site.client.handle(order, moves.id).act(Verb.ABANDON, stop=1)
        return ids

    monkeypatch.setattr(store, "find", find_and_fall_behind)
    assert await bulk.choose(store, Verb.RETRY, Filter(saga=order.name)) == [bulk.Target(stays.id, order.name, 1)]
