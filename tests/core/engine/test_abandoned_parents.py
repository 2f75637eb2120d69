"""An abandoned run keeps its locks until its children have come to rest."""

import pytest

from sagaflow import App, Saga
from sagaflow.core.engine import orphans
from sagaflow.core.engine.rules import Grant
from sagaflow.core.protocol.messages import ChildCommand
from sagaflow.testing import Harness
from tests.core.driver import Approval, Driver, Order, approval, blank, lines, reserve
from tests.core.engine.test_children import born, exchange, news, orders, pay
from tests.site import until

waits = Saga("waits", Order).wait(approval)
middle = Saga("middle", Order).step(waits)


def locked(saga):
    return blank().lock(lambda order: "key").step(saga)


def family(saga=pay):
    parent = Driver(locked(saga))
    parent.apply(Grant(parent.run.head.queued))
    return parent, born(orders(parent)[-1], saga)


@pytest.mark.parametrize("ending", ["done", "failed", "errored"])
def test_lock_is_freed_when_the_child_ends_or_stops_even_if_messages_are_lost(ending):
    parent, child = family()
    parent.act("abandon")
    child.reply(ending)
    assert parent.state == "abandoned" and parent.run.head.locks
    for question in parent.wait(10):
        assert isinstance(question, ChildCommand)
        parent.apply(*child.apply(question))
    assert (parent.state, parent.run.head.locks, parent.run.head.wake_at) == ("abandoned", None, None)


def test_report_of_a_stop_that_is_over_frees_nothing():
    parent, child = family()
    child.reply("errored")
    stopped = news(child)
    child.act("retry")
    parent.act("abandon")
    parent.apply(stopped)
    exchange(parent, child)
    assert parent.run.head.locks


def test_stopped_child_that_is_settling_a_step_has_not_rested():
    parent, child = family(Saga("pay", Order, deadline=5, on_deadline="settle").step(reserve))
    child.wait(5)
    parent.act("abandon")
    exchange(parent, child)
    assert child.state == "stopped: deadline" and parent.run.head.locks


async def test_lock_lasts_until_the_last_of_several_children_rests():
    order = blank().lock(lambda order: "key").each(waits, lines(2))
    async with Harness(App(sagas=[order])) as h:
        first, second = await h.start(order, Order()), await h.start(order, Order())
        await h.abandon(first)
        for child in await h.runs(waits):
            assert (await second.status()).status == "pending"
            await h.handle(waits, child.id).signal(approval, Approval(ok=True))
        assert (await second.status()).status == "running"


async def abandon_above_a_running_grandchild(h, order, *, middle_too):
    first, second = await h.start(order, Order()), await h.start(order, Order())
    if middle_too:
        await h.abandon(h.handle(middle, (await h.runs(middle))[0].id))
    await h.abandon(first)
    await h.advance(3600)
    h.check_promises()
    return second


@pytest.mark.parametrize("middle_too", [False, True])
async def test_lock_lasts_while_a_grandchild_runs(middle_too):
    async with Harness(App(sagas=[order := locked(middle)])) as h:
        second = await abandon_above_a_running_grandchild(h, order, middle_too=middle_too)
        assert (await second.status()).status == "pending"
        await h.abandon(h.handle(waits, (await h.runs(waits))[0].id))
        assert (await second.status()).status == "running"


async def test_promise_checks_find_a_lock_that_is_freed_too_early(monkeypatch):
    monkeypatch.setattr(orphans, "unrested", lambda transition: [])
    async with Harness(App(sagas=[order := locked(middle)])) as h:
        with pytest.raises(AssertionError, match="while its descendant .* was still running"):
            await abandon_above_a_running_grandchild(h, order, middle_too=True)


@pytest.mark.embedded_too
async def test_run_that_still_holds_a_lock_is_not_pruned(site):
    process = await site.run(order := locked(waits))
    first, second = await site.client.start(order, Order()), await site.client.start(order, Order())
    ((child,),) = await until(lambda: site.sql(f"SELECT id FROM {site.table('runs')} WHERE parent_id = $1", first.id))
    await first.act("abandon")
    await process.environment.database.admin(site.settings.namespace).prune_runs(1e12, 100)
    assert [(await handle.status()).status for handle in (first, second)] == ["abandoned", "pending"]
    await site.client.handle(waits, child).cancel()
    await site.record_of(second, "running")
