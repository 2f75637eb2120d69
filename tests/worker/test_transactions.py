"""A transactional handler's effect and its inbox record are committed together, once, or not at all."""

import asyncio
from contextlib import suppress

import asyncpg
import pytest

from chaos.proxy import Proxy
from sagaflow import ConfigurationError, Retry
from sagaflow.core.protocol import wire
from sagaflow.store.postgres.database import Postgres
from tests.site import A, B, Order, Shop, saga, until


async def swallow_an_error(cmd, ctx):
    with suppress(asyncpg.PostgresError):
        await ctx.tx.execute("SELECT 1/0")


async def break_a_deferred_constraint(cmd, ctx):
    await ctx.tx.execute("CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (1), (1)")


async def commit(cmd, ctx):
    await ctx.tx.execute("COMMIT")


async def roll_back_and_begin(cmd, ctx):
    await ctx.tx.execute("ROLLBACK; BEGIN")


@pytest.mark.both_modes
@pytest.mark.parametrize(
    ("mistake", "reason", "calls"),
    [
        (swallow_an_error, "error", 3),
        (break_a_deferred_constraint, "error", 3),
        (commit, "unknown", 1),
        (roll_back_and_begin, "unknown", 1),
    ],
)
async def test_handler_that_spoils_its_transaction_is_not_reported_done(site, mistake, reason, calls):
    shop, order = Shop(transactional=True), saga(steps=[A])
    shop.on["a"] = mistake
    await site.run(order, shop)
    run = await site.finish(order)
    assert (run.status, run.reason, len(shop.calls), await site.effects()) == ("stopped", reason, calls, [])


async def test_nested_transaction_is_a_savepoint_and_session_settings_do_not_leak(site):
    shop, order, zones = Shop(transactional=True), saga(), []

    async def try_something(cmd, ctx):
        with suppress(asyncpg.DivisionByZeroError):
            async with ctx.tx.transaction():
                await ctx.tx.execute("INSERT INTO effects (run, what) VALUES ('', 'undone'); SELECT 1/0")
        await ctx.tx.execute("SET TIME ZONE 'Asia/Tokyo'")

    async def look(cmd, ctx):
        zones.append(await ctx.tx.fetchval("SHOW TIME ZONE"))

    shop.on.update(a=try_something, b=look)
    await site.run(order, shop, connections=1)
    assert ((await site.finish(order)).status, await site.effects()) == ("completed", ["a", "b", "c"])
    assert zones != ["Asia/Tokyo"]


@pytest.mark.parametrize("transactional", [True, False])
async def test_copies_of_a_command_on_several_workers_have_one_effect(site, transactional):
    shop, order = Shop(transactional=transactional), saga(steps=[A])
    await site.run(order)
    handle = await site.client.start(order, Order())
    route = site.topology.commands(A.contract, False)
    (command,) = await site.take(route)
    await asyncio.gather(*(site.run(shop) for _ in range(3)))
    await asyncio.gather(*(site.publish(route, command.body) for _ in range(9)))
    assert (await handle.wait(20)).status == "completed"
    await site.finish(order)  # By now the copies ahead of it have been taken.
    assert (await site.effects(handle.id) if transactional else [w for r, w in shop.done if r == handle.id]) == ["a"]


async def test_connection_lost_during_commit_neither_repeats_the_effect_nor_uses_an_attempt(site):
    shop, order = Shop(transactional=True), saga(retry=Retry(attempts=1))
    async with Proxy(site.settings.database_url) as proxy:
        settings = site.settings.model_copy(update={"database_url": proxy.url})
        await asyncio.gather(site.run(order), site.run(shop, settings=settings))
        proxy.cut_after = b"CLOSE sagaflow_guard"
        assert (await site.finish(order)).status == "completed"
        assert (proxy.cut_after, shop.calls, await site.effects()) == (None, ["a", "b", "c"], ["a", "b", "c"])


async def test_step_sent_before_the_pruning_watermark_is_unknown_and_nothing_is_written(site):
    shop, order = Shop(), saga(steps=[A])
    await site.run(order)
    handle = await site.client.start(order, Order())
    await site.mark_pruned()
    await site.run(shop)
    run = await handle.wait(20)
    assert (run.reason, shop.calls, await site.sql("SELECT * FROM sagaflow.inbox")) == ("unknown", [], [])
    run = await handle.act("resolve", stop=run.stops, done=False)
    await handle.act("retry", stop=run.stops)
    assert (await handle.wait(20)).status == "completed"


async def test_id_reused_after_clean_up_meets_no_old_record(site):
    shop, order = Shop(), saga(steps=[A])
    await site.run(order, shop)
    await site.finish(order, id="o-1")
    await site.sql("DELETE FROM sagaflow.runs")
    await site.finish(order, id="o-1")
    assert len(set(shop.keys_of("a"))) == 2


async def test_run_that_cannot_be_stored_does_not_hold_back_its_batch(site):
    order = saga(steps=[A, B])
    await site.run(order, Shop())
    await site.sql("ALTER TABLE sagaflow.runs ADD CHECK (id <> 'o-7')")
    handles = await asyncio.gather(*(site.client.start(order, Order(), id=f"o-{n}") for n in range(20)))
    assert {(await handle.wait(20)).status for handle in handles if handle.id != "o-7"} == {"completed"}
    (letter,) = await site.take(site.topology.dead)
    assert wire.decode(letter.body)[0].id == "o-7" and "cannot be loaded or stored" in letter.headers["sagaflow-reason"]


async def test_slow_transactional_step_leaves_connections_for_the_others(site):
    shop, slow, quick = Shop(transactional=True), saga("slow", [A]), saga("quick", [B])
    shop.hold("a")
    await site.run(slow, quick, shop, connections=4)
    await asyncio.gather(*(site.client.start(slow, Order()) for _ in range(10)))
    await until(lambda: len(shop.calls) == 2)
    assert (await site.finish(quick)).status == "completed"


async def test_many_processes_can_migrate_at_once_and_a_newer_schema_is_refused(site):
    databases = [Postgres(site.settings.database_url) for _ in range(12)]
    for database in databases:
        site.stack.push_async_callback(database.close)
    with pytest.raises(ConfigurationError, match="has no sagaflow tables"):
        await databases[0].open(migrate=False)
    await asyncio.gather(*(database.open() for database in databases))
    assert len(await site.sql("SELECT * FROM sagaflow.migrations")) == 1
    await site.sql("INSERT INTO sagaflow.migrations VALUES (99)")
    with pytest.raises(ConfigurationError, match="Upgrade sagaflow"):
        await databases[0].open()
