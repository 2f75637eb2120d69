"""Listing runs, finding their children and watching them change."""

import asyncio

import pytest

from sagaflow import App, InvalidInput, NotFound, Signal, SyncClient, Unavailable
from sagaflow.orchestrator import searches
from sagaflow.testing import Harness
from tests.site import A, B, Order, Shop, always, blank, saga

GO = Signal("go")


async def all_pages(client, saga, **options):
    pages = [await client.list(saga, **options)]
    while pages[-1].next:
        pages.append(await client.list(saga, after=pages[-1].next, **options))
    return [[run.id for run in page] for page in pages]


@pytest.mark.embedded_too
async def test_runs_are_listed_newest_first_by_status_and_labels_in_pages(site):
    order, other = blank().wait(GO).step(A), saga("other", [A])
    await site.run(order, other, Shop())
    for n in range(5):
        await site.client.start(order, Order(n=n), id=f"o-{n}", labels={"shop": "north" if n % 2 else "south"})
    await site.finish(other)
    await (first := site.client.handle(order, "o-0")).signal(GO)
    await first.wait(20)

    assert await all_pages(site.client, order, limit=2) == [["o-4", "o-3"], ["o-2", "o-1"], ["o-0"]]
    assert await all_pages(site.client, "order", limit=2, status="running", labels={"shop": "south"}) == [
        ["o-4", "o-2"]
    ]
    assert await all_pages(site.client, order, status="stopped") == [[]]
    (done,) = await site.client.list(order, status="completed")
    assert (done.input, done[A].n, done.labels) == (Order(n=0), 0, {"shop": "south"})


async def test_paging_misses_none_of_the_runs_that_started_at_one_moment_or_that_are_large(monkeypatch):
    order = blank().wait(GO).step(A)
    async with Harness(App(sagas=[order], participants=[Shop().participant])) as h:
        for id in "cabed":
            await h.start(order, Order(text="x" * 10_000), id=id)
        assert await all_pages(h, order, limit=2) == [["a", "b"], ["c", "d"], ["e"]]
        monkeypatch.setattr(searches, "PAGE_BYTES", 25_000)
        assert await all_pages(h, order) == [["a", "b", "c"], ["d", "e"]]


async def test_bad_searches_name_their_cause(site, monkeypatch):
    await site.run(order := saga())
    for error, text, options in [
        (InvalidInput, "'done' is not a status", {"status": "done"}),
        (InvalidInput, "Give 1 to 500", {"limit": 501}),
        (InvalidInput, "labels", {"labels": {"n": 1}}),
        (NotFound, 'no run "gone" to list after', {"after": "gone"}),
    ]:
        with pytest.raises(error, match=text):
            await site.client.list(order, **options)
    with pytest.raises(NotFound, match='no saga "odrer"'):
        await site.client.list("odrer")
    monkeypatch.setattr(searches, "MOST_WAITING", 0)
    with pytest.raises(Unavailable, match="searches are waiting"):
        await site.client.list(order)


async def test_run_names_the_children_that_it_has_started():
    child, skipped = saga("child", [A]), saga("skipped", [A])
    parent = blank("parent").step(skipped, when=lambda run: False).each(child, lambda run: [Order(n=1), Order(n=2)])
    async with Harness(App(sagas=[parent, child, skipped], participants=[Shop().participant])) as h:
        run = await (await h.start(parent, Order())).wait()
        assert list(run.children) == ["child[0]", "child[1]"]
        assert [(await h.handle(child, id).status()).input.n for id in run.children.values()] == [1, 2]


@pytest.mark.both_modes
async def test_watch_yields_each_state_once_until_the_run_ends(site):
    shop, order = Shop(), saga(steps=[A, B])
    gates = {("sent", "not_started"): shop.hold("a"), ("done", "sent"): shop.hold("b")}
    await site.run(order, shop)
    seen = []
    async for run in (await site.client.start(order, Order())).watch():
        seen.append(steps := tuple(step.status.value for step in run.steps))
        if gate := gates.get(steps):
            gate.set()
    assert seen == [*gates, ("done", "done")]


async def test_watch_skips_virtual_time_and_ends_at_a_stop():
    shop, order = Shop(), blank(on_failure="stop").sleep(30 * 86400).step(A)
    shop.on["a"] = always()
    async with Harness(App(sagas=[order], participants=[shop.participant])) as h:
        assert [run.status async for run in (await h.start(order, Order())).watch()] == ["running", "stopped"]


async def test_watch_sees_what_the_loops_own_body_has_done():
    order = blank().wait(GO).step(A)
    async with Harness(App(sagas=[order], participants=[Shop().participant])) as h:
        async for run in (handle := await h.start(order, Order())).watch():
            if run.status == "running":
                await handle.signal(GO)
        assert run.status == "completed"


async def test_blocking_client_lists_and_watches(site):
    await site.run(order := blank().wait(GO).step(A), Shop())

    def follow():
        with SyncClient(site.settings.broker_url, namespace=site.settings.namespace) as client:
            changes = (handle := client.start(order, Order(), id="o-1")).watch()
            first = next(changes)
            handle.signal(GO)
            return [first.status, [*changes][-1].status, *(run.id for run in client.list(order, status="completed"))]

    assert await asyncio.to_thread(follow) == ["running", "completed", "o-1"]
