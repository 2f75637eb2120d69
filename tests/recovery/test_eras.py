"""What counts as a sign that the database has gone back, and what a participant refuses afterwards."""

import asyncio

import pytest

from sagaflow.core.inbox import Record
from sagaflow.process.eras import EraKeeper
from sagaflow.store.eras import Cause
from sagaflow.store.inbox import Write
from tests.faults.test_lost_commits import opened
from tests.site import Order, Shop, saga, until


@pytest.fixture
async def environment(site):
    return await opened(site)


def keeper(environment, **subjects):
    return EraKeeper(environment, environment.database.eras(environment.namespace), subjects or {"order": ["shop.a"]})


def edit(site, change):
    return site.sql(f"UPDATE sagaflow.eras SET written_by = pg_current_xact_id()::xid::text, {change}")


RESTARTED = "server_started_at = now()"


@pytest.mark.parametrize(
    ("change", "cause", "is_held"),
    [
        (RESTARTED, Cause.RESTART, False),
        (f"{RESTARTED}, alive_at = extract(epoch FROM pg_postmaster_start_time()) - 61", Cause.LATE_RESTART, True),
        (f"{RESTARTED}, timeline = 'another'", Cause.PROMOTION, True),
    ],
)
async def test_only_a_quick_restart_lets_runs_go_on_with_no_answer(site, environment, change, cause, is_held):
    await keeper(environment).look()
    await edit(site, change)
    era = (await keeper(environment).look())["order"]
    assert era.rewind.cause is cause and era.holds_runs(era.began_at + 1)
    assert era.holds_runs(era.began_at + 6) is era.is_asking(era.began_at + 4000) is is_held


async def test_clock_that_is_set_back_is_no_loss_but_a_lost_renewal_is(site, environment):
    await (running := keeper(environment)).look()
    await edit(site, "alive_at = alive_at + 30, began_at = began_at + 30")
    await running.look()
    first = (await running.look())["order"]
    assert first.rewind is None and first.alive_at < environment.clock() + 1
    await edit(site, "alive_at = alive_at - 5")
    era = (await running.look())["order"]
    assert era.rewind.cause is Cause.LOST_COMMITS and era.began_at > first.began_at


async def test_steps_and_sagas_that_the_first_orchestrator_lacks_are_asked_too(site, environment):
    await keeper(environment).look()
    await edit(site, f"{RESTARTED}, timeline = 'another'")
    await keeper(environment).look()
    eras = await keeper(environment, order=["shop.a", "shop.b"], newer=["shop.c"]).look()
    assert (eras["order"].rewind.awaited(), eras["newer"].rewind.awaited()) == (["shop.a", "shop.b"], ["shop.c"])


async def test_era_of_a_saga_that_is_gone_holds_no_new_one(site, environment):
    await keeper(environment, gone=[]).look()
    await edit(site, f"{RESTARTED}, timeline = 'another', alive_at = alive_at - 2 * 86400")
    await keeper(environment).look()
    await site.sql("UPDATE sagaflow.eras SET began_at = 0, written_by = pg_current_xact_id()::xid::text")
    assert (await keeper(environment, newer=["shop.c"]).look())["newer"].rewind is None


@pytest.mark.parametrize("isolation", ["read_committed", "repeatable_read"])
async def test_transaction_that_began_before_a_fence_cannot_commit_a_command_of_the_era_before(environment, isolation):
    inbox, write = (
        environment.database.inbox(environment.namespace),
        Write("k", "shop.a", Record(1, saga="order"), era=1),
    )
    async with environment.database.transaction(isolation=isolation) as transaction:
        await inbox.fence("order", 2)
        won = await asyncio.gather(transaction.inbox(environment.namespace).write([write]), return_exceptions=True)
    assert won == [[False]] if isolation == "read_committed" else won[0].sqlstate == "40001"
    assert await inbox.write([write._replace(era=2)]) == [True]


async def test_fence_waits_for_a_write_that_has_not_seen_it(site, environment):
    inbox = environment.database.inbox(environment.namespace)
    async with environment.database.transaction() as transaction:
        await transaction.inbox(environment.namespace).write([Write("k", "shop.a", Record(1, saga="order"), era=1)])
        fencing = asyncio.create_task(inbox.fence("order", 2))
        await until(lambda: site.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        await transaction.commit()
    await fencing
    assert list((await inbox.recent("shop.a", 0, 0, None, 10, 1000)).records) == ["k"]


async def test_service_that_moves_to_a_copy_of_the_shared_database_goes_on(split):
    await split.site.run(order := saga())
    await split.dump()
    await split.restore(split.shop_site)
    await split.shop_site.work(Shop())
    assert (await split.site.finish(order, Order())).status == "completed"
