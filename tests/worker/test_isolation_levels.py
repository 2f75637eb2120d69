"""Handlers at repeatable read and serializable, whether they ask for it or it is the database's default."""

import asyncio
from urllib.parse import urlsplit

import pytest

from sagaflow import DefinitionError, Participant, Retry
from tests.site import A, Order, Shop, raises, saga, until
from tests.worker.kinds import KINDS, SAGAS, outcome, runner, sessions

LEVEL = "SHOW transaction_isolation"


async def set_default(site, level):
    name = urlsplit(site.settings.database_url).path[1:]
    await site.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")


async def test_slow_handler_commits_at_its_first_call_under_a_serializable_default(site, short_leases):
    await set_default(site, "serializable")
    participants = [runner(site, kind) for kind in KINDS]
    await site.run(*SAGAS.values(), *participants)
    ended = await asyncio.gather(*(outcome(site, kind, "SELECT pg_sleep(0.6)", LEVEL) for kind in KINDS))
    assert (ended, [len(one.calls) for one in participants]) == (["serializable"] * 4, [1] * 4)


async def test_handler_that_outlasts_its_lease_is_not_disturbed_by_copies(site, short_leases, quick_resends, caplog):
    await set_default(site, "repeatable read")
    shop, order = Shop(transactional=True), saga(steps=[A])
    first_attempt = raises(OSError())  # The second attempt has a stored claim, which other workers see run out.
    shop.on["a"] = lambda cmd, ctx: first_attempt(cmd, ctx) or asyncio.sleep(2)
    await asyncio.gather(site.run(order, shop), site.run(order, shop))
    assert ((await site.finish(order)).status, shop.calls, await site.effects()) == ("completed", ["a", "a"], ["a"])
    assert "paused" not in caplog.text


async def test_handler_with_a_snapshot_has_no_effect_once_its_step_is_settled(site):
    await set_default(site, "repeatable read")
    shop, order = Shop(transactional=True), saga(steps=[A])
    gate = shop.hold("a")
    process = await site.run(order, shop)
    handle = await site.client.start(order, Order())
    await until(lambda: shop.calls)
    await handle.act("cancel")
    assert (await handle.wait(10)).status == "compensated"
    gate.set()
    await process.stop()
    assert (shop.calls, await site.effects()) == (["a"], [])


async def test_handlers_get_the_level_that_they_ask_for_and_conflicts_use_no_attempt(site):
    await site.sql("CREATE TABLE public.counter AS SELECT 0 AS n")
    participants = [runner(site, kind, isolation="serializable") for kind in KINDS]
    await site.run(*SAGAS.values(), *participants)
    work = ["SELECT pg_sleep(0.01)", "UPDATE counter SET n = n + 1", LEVEL]
    assert set(await asyncio.gather(*(outcome(site, kind, *work) for kind in KINDS * 2))) == {"serializable"}
    assert (await site.sql("SELECT n FROM counter"))[0][0] == 8 < sum(len(one.calls) for one in participants)


async def test_level_of_an_engine_counts_as_the_default(site, short_leases):
    orm = runner(site, "session", sessions(site, "session", isolation_level="REPEATABLE READ"))
    await site.run(SAGAS["session"], orm)
    assert (await outcome(site, "session", "SELECT pg_sleep(0.4)", LEVEL), len(orm.calls)) == ("repeatable read", 1)


async def test_conflict_that_never_ends_becomes_an_ordinary_error(site, monkeypatch):
    monkeypatch.setattr("sagaflow.worker.transactions.LONGEST_PAUSE", 0)
    await site.run(SAGAS["asyncpg"], participant := runner(site, "asyncpg"))
    ended = await outcome(site, "asyncpg", "DO $$ BEGIN RAISE deadlock_detected; END $$")
    assert ended.startswith("stopped: DeadlockDetectedError") and len(participant.calls) == 11


def test_level_that_cannot_apply_is_refused():
    with pytest.raises(DefinitionError, match="Add transactional=True"):
        Participant("shop").compensation(A, isolation="serializable")
    with pytest.raises(DefinitionError, match="Give one of 'read_committed'"):
        Participant("shop").on(Order, transactional=True, retry=Retry(), isolation="snapshot")
