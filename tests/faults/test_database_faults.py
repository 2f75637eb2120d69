"""What is an outage of the database and what is the handler's own error, for each kind of transactional handler."""

import asyncio

import pytest
from sqlalchemy import text

from sagaflow import Retry
from sagaflow.store.postgres import database
from tests.site import A, Shop, saga, until
from tests.worker.kinds import KINDS, SAGAS, outcome, runner, sessions

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


async def test_read_only_connection_uses_no_attempt_and_a_handlers_own_read_only_error_does(site):
    makers = {kind: sessions(site, kind) for kind in ("session", "async_session")}
    runners = [runner(site, kind, makers.get(kind)) for kind in KINDS]
    postgres = (await site.run(*SAGAS.values(), *runners, connections=1)).environment.database
    await site.sql("CREATE TABLE notes (n int)")

    # Each pool's one connection is now read-only, as after a switchover, and new ones can write.
    read_only = "SET default_transaction_read_only = on"
    async with postgres._handlers.acquire() as connection:
        await connection.execute(read_only)
    with makers["session"].begin() as session:
        session.execute(text(read_only))
    async with makers["async_session"].begin() as session:
        await session.execute(text(read_only))
    runs = [outcome(site, kind, "INSERT INTO notes VALUES (1) RETURNING n") for kind in KINDS]
    assert await asyncio.gather(*runs) == ["1"] * 4 and [len(one.calls) for one in runners] == [1] * 4

    own = ["SET TRANSACTION READ ONLY", "INSERT INTO notes VALUES (2)"]
    for ended in await asyncio.gather(*(outcome(site, kind, *own) for kind in KINDS)):
        assert ended.startswith("stopped") and "read-only transaction" in ended


async def test_full_disk_is_an_outage_on_the_handlers_own_connection_and_on_no_other(site):
    shop, order = Shop(transactional=True), saga(steps=[A], retry=Retry(attempts=1))
    await site.run(*SAGAS.values(), *(runner(site, kind) for kind in KINDS), order, shop)
    full = "DO $$ BEGIN IF {} THEN RAISE disk_full; END IF; END $$"
    await site.sql(";".join(f"CREATE SEQUENCE {kind}_calls" for kind in KINDS))
    runs = [outcome(site, kind, full.format(f"nextval('{kind}_calls') = 1"), "SELECT 1") for kind in KINDS]
    assert await asyncio.gather(*runs) == ["1"] * 4
    shop.on["a"] = lambda cmd, ctx: site.sql(full.format("true"))
    assert (await site.finish(order)).reason == "error"


@pytest.mark.parametrize("site", ["embedded"], indirect=True)
async def test_full_sqlite_file_uses_no_attempt(site):
    shop, order = Shop(transactional=True), saga(steps=[A], retry=Retry(attempts=1))
    file = (await site.run(order, shop)).environment.database

    async def fill_once(cmd, ctx):
        if len(shop.calls) == 1:
            await ctx.tx.fetchval("PRAGMA max_page_count = 1")
            try:
                await ctx.tx.execute("INSERT INTO effects (run) VALUES (zeroblob(1000000))")
            finally:
                await file.run(lambda connection: connection.execute("PRAGMA max_page_count = 100000").fetchall())

    shop.on["a"] = fill_once
    assert ((await site.finish(order)).status, await site.effects()) == ("completed", ["a"])


async def test_idle_worker_gives_its_handlers_connections_back(site, monkeypatch):
    monkeypatch.setattr(database, "KEEP_IDLE_FOR", 0.3, raising=False)
    shop, order = Shop(transactional=True), saga(steps=[A])
    gate = shop.hold("a")
    await site.run(order, shop)
    runs = asyncio.gather(*(site.finish(order) for _ in range(6)))
    await until(lambda: len(shop.calls) == 6)
    gate.set()
    await runs

    async def are_few():
        return len(await site.sql(f"SELECT pid {OTHERS}")) <= 3

    await until(are_few)
