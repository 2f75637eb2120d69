import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from sagaflow import App, Conflict, Failed, InvalidInput, NotFound, Refused, Retry, Saga, SagaflowError, WaitTimeout
from sagaflow.testing import Harness
from tests.site import A, B, C, Order, Receipt, Shop, always, raises

order = Saga("order", Order).step(A).step(B).step(C)


def app_with(shop, saga=order):
    return App(sagas=[saga], participants=[shop.participant])


@pytest.mark.parametrize("postgres", [False, True])
async def test_real_handlers_run_and_the_trace_holds_only_what_was_committed(postgres, request):
    shop = Shop(transactional=True)
    shop.on.update(b=raises(OSError()), c=always())
    url = await asyncio.to_thread(request.getfixturevalue, "database_url") if postgres else None
    async with Harness(app_with(shop), database_url=url) as h:
        run = await (await h.start(order, Order(n=3))).wait()
        assert (run.status, run[B]) == ("compensated", Receipt(n=3))
        assert h.trace == ["shop.a", "shop.b", "undo shop.b", "undo shop.a"]
        assert (h.ran, h.undone) == (["shop.a", "shop.b"], ["shop.b", "shop.a"])
        assert [call.outcome for call in h.calls] == ["done", "raised", "done", "failed", "done", "done"]
        assert await h.db.fetchval("SELECT count(*) FROM effects") == 4


async def test_stubs_stand_in_for_participants_that_the_app_lacks():
    async with Harness(App(sagas=[order])) as h:
        h.stub(A, Receipt(n=1))
        h.stub(B, lambda cmd, ctx: Receipt(n=cmd.n * 2), compensation=Failed("cannot"))
        h.stub(C, Failed("no", code="stock"))
        handle = await h.start(order, Order(n=4))
        run = await handle.wait()
        assert (run.reason, run[B].n) == ("compensation_failed", 8)
        h.stub(B, Receipt(n=0))
        run = await h.retry(handle)
        assert (run.status, run.failure.code, h.undone) == ("compensated", "stock", ["shop.b", "shop.a"])


async def test_deadline_fires_at_its_own_moment_in_virtual_time_and_the_late_command_runs_once():
    shop, saga = Shop(), Saga("order", Order).step(A).step(B, deadline=timedelta(days=3))
    async with Harness(app_with(shop, saga), now=datetime(2030, 1, 1, tzinfo=UTC)) as h:
        h.stub(B, "silent")
        handle = await h.start(saga, Order())
        await h.advance(timedelta(days=3, seconds=-1))
        assert (await handle.status()).status == "running"
        await h.advance(1)
        assert ((await handle.status()).reason, h.now) == ("deadline", datetime(2030, 1, 4, tzinfo=UTC))
        h.unstub(B)
        assert ((await h.retry(handle)).status, shop.calls) == ("completed", ["a", "b"])


async def test_wait_skips_the_default_five_minutes_of_retries_and_a_person_can_resolve():
    shop = Shop()
    shop.on["b"] = always(TimeoutError())
    async with Harness(app_with(shop)) as h:
        began, handle = h.now, await h.start(order, Order())
        with pytest.raises(WaitTimeout):
            await handle.wait(60)
        assert (await handle.wait()).reason == "unknown"
        assert shop.calls.count("b") == 10 and timedelta(minutes=4) < h.now - began < timedelta(minutes=6.5)
        assert (await h.settle(handle)).reason == "unknown"
        assert (await h.resolve(handle, done=True, result=Receipt(n=9)))[B].n == 9
        assert ((await h.cancel(handle)).status, h.undone) == ("compensated", ["shop.b", "shop.a"])
        with pytest.raises(Refused):
            await h.abandon(handle)


async def test_handler_that_is_held_up_is_left_running_past_its_deadline():
    shop = Shop()
    gate = shop.hold("b")
    async with Harness(app_with(shop), patience=0.05) as h:
        handle = await h.start(order, Order())
        assert (await handle.wait()).reason == "deadline"
        gate.set()
        assert ((await h.retry(handle)).status, shop.calls) == ("completed", ["a", "b", "c"])


async def test_runs_can_be_awaited_together():
    async with Harness(app_with(Shop())) as h:
        handles = await asyncio.gather(*(h.start(order, Order(n=n)) for n in range(20)))
        assert [run[C].n for run in await asyncio.gather(*(handle.wait() for handle in handles))] == list(range(20))


async def test_mistakes_in_a_test_are_named():
    endless = Saga("endless", Order).step(B, retry=Retry(attempts=None))
    async with Harness(App(sagas=[order, endless])) as h:
        with pytest.raises(InvalidInput, match="does not fit Receipt"):
            h.stub(A, "done")
        with pytest.raises(NotFound, match="It has: order, endless"):
            await h.start(Saga("other", Order).step(A), Order())
        with pytest.raises(SagaflowError, match='No participant in this app handles step "shop.a"'):
            await h.start(order, Order(), id="o-1")
        h.stub(A, Failed())
        with pytest.raises(Conflict):
            await h.start(order, Order(n=1), id="o-1")
