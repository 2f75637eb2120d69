"""Pruning takes only what has ended and is old enough, and a pruned step is never taken for one that never ran."""

import time
from types import SimpleNamespace

import pytest

from sagaflow import ConfigurationError, Failed
from sagaflow.core.protocol import wire
from sagaflow.process import retention
from sagaflow.settings import Settings
from tests.site import A, B, C, Order, Shop, always, blank, saga, until


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(retention, "PRUNE_EVERY", 0.05)
    monkeypatch.setattr(retention, "BATCH", 3)


@pytest.fixture
def later(monkeypatch):
    """Set `days` to prune what the passing of that many days would."""
    later, cutoff = SimpleNamespace(days=0), retention.Pruner._cutoff
    monkeypatch.setattr(retention.Pruner, "_cutoff", lambda self: min(cutoff(self) + later.days * 86400, time.time()))
    return later


@pytest.mark.embedded_too
async def test_old_finished_runs_go_and_stopped_runs_stay_whole_with_their_children(site, later):
    shop, quick = Shop(), saga("quick", [A])
    parent = blank("parent", on_failure="stop").step(saga("child", [B])).step(C)
    shop.on["c"] = always(Failed("later"))
    await site.run(quick, parent, shop)
    for _ in range(10):
        await site.finish(quick)
    stopped = await site.finish(parent)

    async def left():
        queries = [f"count(*) FROM {site.table(name)}" for name in ("runs", "inbox")]
        return [
            (await site.sql(f"SELECT {q}"))[0][0]
            for q in (*queries, f"count(DISTINCT uid) FROM {site.table('journal')}")
        ]

    async def watermark_has_moved(days):
        return (await site.sql(f"SELECT max(pruned_before) FROM {site.table('watermarks')}"))[0][
            0
        ] > site.environment.clock() - days * 86400

    async def only(counts):
        return await left() == counts

    later.days = 89
    await until(lambda: watermark_has_moved(2))
    assert await left() == [12, 12, 12]
    later.days = 91
    await until(lambda: only([2, 0, 2]))
    later.days = 0

    handle = site.client.handle(parent, stopped.id)
    await handle.cancel()
    assert ((await handle.wait(20)).status, shop.calls[-1]) == ("compensated", "-b")
    later.days = 200
    await until(lambda: only([0, 0, 0]))


async def test_copy_of_a_command_whose_record_was_pruned_does_not_run_again(site, later):
    shop, order, route = (
        Shop(transactional=True),
        saga(steps=[A]),
        site.topology.commands(A.contract, False),
    )
    orchestrator = await site.run(order)
    handle = await site.client.start(order, Order())
    (command,) = await site.take(route)
    await site.run(shop)
    await site.publish(route, command.body)
    await handle.wait(20)
    await orchestrator.stop()
    later.days = 91

    async def pruned():
        return not await site.sql("SELECT * FROM sagaflow.inbox")

    await until(pruned)
    await site.publish(route, command.body)
    (reply,) = await site.take(site.topology.replies("order", A.contract))
    assert (wire.decode(reply.body)[0].outcome, await site.effects()) == ("forgotten", ["a"])


@pytest.mark.parametrize("text", ["30", "7200", "5m", "-1d", "a month"])
def test_retention_that_is_short_or_has_no_unit_is_refused(text):
    with pytest.raises(ConfigurationError, match="as in 12h or 30d"):
        Settings(retention=text).retention_seconds()
    assert [Settings(retention=given).retention_seconds() for given in ("30d", "forever")] == [30 * 86400, None]
