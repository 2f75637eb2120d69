"""Sagas and their participants in one process, as `sagaflow run` has them."""

import asyncio
import contextvars
import signal
from collections import Counter
from unittest.mock import AsyncMock

import pytest

from chaos.proxy import Proxy
from sagaflow import Failed
from sagaflow.core.protocol.messages import Query
from sagaflow.orchestrator import lane
from sagaflow.settings import Settings
from sagaflow.store.sql.inbox import SqlInboxStore
from sagaflow.store.sql.runs import SqlRunStore
from sagaflow.transport.publisher import BrokerPublisher
from sagaflow.worker import shortcut
from tests.processes import Processes
from tests.site import A, B, Default, Order, Shop, always, blank, saga, until


@pytest.fixture(autouse=True)
def together(mode, monkeypatch):
    monkeypatch.setattr(Default, "together", True)


@pytest.fixture
def seen(monkeypatch):
    """How many writes of each kind were made, and how many envelopes of each type were published."""
    counts = Counter()

    def spy(owner, name, kinds):
        original = getattr(owner, name)

        def call(self, first, *rest, **options):
            counts.update(kinds(first := list(first)))
            return original(self, first, *rest, **options)

        monkeypatch.setattr(owner, name, call)

    spy(SqlRunStore, "save", lambda changes: ["save"])
    spy(SqlInboxStore, "write", lambda writes: ["write"])
    spy(BrokerPublisher, "_submit", lambda envelopes: [envelope.type for envelope in envelopes])
    return counts


@pytest.mark.embedded_too
async def test_step_takes_no_message_and_one_commit(site, seen):
    await site.run(order := saga(), shop := Shop())
    assert (await site.finish(order, id="1")).status == "completed"
    assert (shop.calls, seen["command"], seen["reply"], seen["write"], seen["save"]) == (["a", "b", "c"], 0, 0, 0, 4)
    assert [note.event for note in await site.history("1")] == ["started", *["sent", "done"] * 3, "completed"]
    records = await site.sql(f"SELECT revision, wake_at FROM {site.table('inbox')}")
    assert [tuple(record) for record in records] == [(2, None)] * 3


async def test_full_process_leaves_slow_steps_to_other_workers(site, seen):
    here, elsewhere, order = Shop(), Shop(), saga(steps=[A])
    gate = here.hold("a")
    await site.run(order, here, concurrency=2)
    await site.work(elsewhere)
    handles = [await site.client.start(order, Order(n=n)) for n in range(20)]
    await until(lambda: len(elsewhere.done) >= 16)  # This process also takes its share of the queue.
    gate.set()
    assert {(await handle.wait(20)).status for handle in handles} == {"completed"}
    assert (len(here.done) + len(elsewhere.done), seen["command"]) == (20, 18)


@pytest.mark.parametrize("transactional", [False, True])
async def test_burst_over_two_processes_and_a_worker_has_each_effect_once(site, transactional, monkeypatch, caplog):
    monkeypatch.setattr(shortcut, "MAX_WAITING", 5)
    shops, order = [Shop(transactional=transactional) for _ in range(3)], saga()
    for shop in shops:
        shop.on["c"] = lambda cmd, ctx: always()(cmd, ctx) if cmd.n % 5 == 0 else None
    await asyncio.gather(*(site.run(order, shop, concurrency=4) for shop in shops[:2]))
    await site.work(shops[2])
    # Each start is sent twice, so that joint commits lose.
    handles = await asyncio.gather(*(site.client.start(order, Order(n=n // 2), id=str(n // 2)) for n in range(300)))
    assert Counter([(await handle.wait(30)).status for handle in handles]) == {"completed": 240, "compensated": 60}
    done = [effect for shop in shops for effect in shop.done]
    assert len(done) == len(set(done)) == 120 * 3 + 30 * 4 and all(shop.done for shop in shops)
    assert "dead letters" not in caplog.text


async def test_draining_process_finishes_its_step_and_sends_the_rest_to_the_broker(site, no_resends):
    shop, order = Shop(), saga()
    process = await site.run(order, shop, concurrency=1)
    await site.finish(order)  # The step is now known to be quick, so commands wait in the process.
    gate = shop.hold("a")
    handles = [await site.client.start(order, Order()) for _ in range(3)]
    stopping = asyncio.create_task(process.stop())
    await until(lambda: all(role.draining for role in process.roles))
    gate.set()
    await stopping
    await site.run(order, successor := Shop())
    assert {(await handle.wait(20)).status for handle in handles} == {"completed"}
    assert Counter(successor.calls) == {"a": 2, "b": 3, "c": 3}


async def test_claim_whose_commit_was_not_answered_is_used_and_leaves_no_doubt(site, no_resends):
    shop, order = Shop(), saga()
    shop.on["b"] = always()
    async with Proxy(site.settings.database_url) as proxy:
        process = await site.run(
            order, shop, settings=Settings.load(site.settings.broker_url, proxy.url, site.settings.namespace)
        )
        shop.on["a"] = lambda cmd, ctx: setattr(proxy, "cut_after", b"/shop.b/do")
        run = await (await site.client.start(order, Order())).wait(8)  # This is less than a lease.
        assert (run.status, shop.calls, proxy.cut_after) == ("compensated", ["a", "b", "-a"], None)
        await process.stop()


UNDONE = ["a", "b", "-b", "-a"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transactional", "commits"), [*((False, n) for n in range(1, 7)), *((True, n) for n in range(1, 11))]
)
async def test_process_killed_after_any_of_its_commits_is_replaced_unaided(
    site, tmp_path, short_leases, transactional, commits
):
    settings, shop, order = site.settings, Shop(transactional=transactional), saga()
    shop.on["c"] = always(Failed("declined", certain=True))
    env = {"DIE_AFTER": str(commits), "TRANSACTIONAL": "yes" * transactional}
    with Processes(tmp_path, settings.broker_url, settings.database_url, settings.namespace) as processes:
        doomed = await asyncio.to_thread(processes.start("run", "tests.together.doomed:app", env=env).ready)
        starting = asyncio.ensure_future(site.client.start(order, Order(), id="1"))
        assert await asyncio.to_thread(doomed.wait) == -signal.SIGKILL
    await site.run(order, shop)
    assert (await site.record_of(await starting)).status == "compensated"
    if transactional:
        assert await site.effects() == UNDONE
    else:  # The steps before the one that was claimed are not called again.
        assert shop.calls == ["a", "b", "c", "-b", "-a"][commits - 1 :]


async def test_outcome_is_stored_while_the_broker_confirms_nothing(site, monkeypatch):
    monkeypatch.setattr(lane, "MAX_UNCONFIRMED_BYTES", 1)
    shop, order = Shop(), saga(steps=[A])
    gate = shop.hold("a")
    async with Proxy(site.settings.broker_url) as proxy:
        settings = Settings.load(proxy.url, site.settings.database_url, site.settings.namespace)
        process = await site.run(order, shop, settings=settings)
        handles = [await site.client.start(order, Order(n=n)) for n in range(2)]
        await until(lambda: len(shop.calls) == 2)
        (orchestrator,) = [role for role in process.roles if hasattr(role, "pipeline")]
        proxy.freeze()
        await orchestrator.pipeline.receive([Query(saga="order", id=handles[0].id, client="nobody")])
        gate.set()

        async def both_are_stored():
            return len(await site.sql("SELECT 1 FROM sagaflow.inbox WHERE record LIKE '%\"done\"%'")) == 2

        await until(both_are_stored)
        proxy.thaw()
        assert {(await handle.wait(20)).status for handle in handles} == {"completed"}
        await process.stop()


async def test_large_result_goes_through_the_broker_and_a_builders_context_reaches_no_handler(site, seen):
    variable, shop, found = contextvars.ContextVar("tenant", default=None), Shop(), []
    order = blank().step(A, lambda run: variable.set("acme") and run.input).step(B)
    shop.on["a"] = shop.on["b"] = lambda cmd, ctx: found.append(variable.get())
    await site.run(order, shop)
    assert (await site.finish(order, Order(text="x" * 40_000))).status == "completed"
    assert (found, seen["command"], seen["reply"]) == ([None, None], 0, 2)


async def test_steps_that_take_the_shortcut_say_nothing_of_the_brokers_queue(site):
    process = await site.run(order := saga(), Shop())
    await site.finish(order)
    assert [role.pipeline._backlogs.known for role in process.roles if hasattr(role, "pipeline")] == [{}]


async def test_failure_that_is_stored_apart_from_its_run_is_no_dead_letter(site, caplog, monkeypatch):
    monkeypatch.setattr(shortcut.LocalCall, "commit_with_run", AsyncMock(return_value=False))
    (shop := Shop()).on["b"] = always()
    process = await site.run(order := saga(), shop)
    assert (await site.finish(order)).status == "compensated"
    await process.stop()
    assert "dead letters" not in caplog.text
