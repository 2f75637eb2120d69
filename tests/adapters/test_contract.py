"""What `db=` promises, on every library and database."""

import asyncio
import itertools
import time
from contextlib import suppress

import pytest
from sqlalchemy.util.concurrency import await_only, in_greenlet

from chaos.proxy import Proxy
from sagaflow import Failed, Retry, Signal, SyncClient
from sagaflow.core.inbox import Record, leases
from sagaflow.store.inbox import Write
from tests import mariadb
from tests.adapters.services import only
from tests.site import A, B, Order, Receipt, blank, saga, until

ONCE = Retry(attempts=1)


on_servers = only("postgresql", "mariadb")


def block_until(condition):
    """For a hook, which may be on a thread or in SQLAlchemy's greenlet."""
    while not condition():
        await_only(asyncio.sleep(0.02)) if in_greenlet() else time.sleep(0.02)


def refuse(tx):
    raise Failed("no")


def try_something(tx):
    with suppress(Exception), tx.savepoint():
        tx("INSERT INTO effects VALUES ('', 'tried')")
        tx("SELECT * FROM absent")


async def test_work_commits_with_its_record_and_a_failure_rolls_it_back(service, site):
    order = saga(steps=[A, B])
    await site.run(order, service.shop(a=try_something, b=refuse))
    runs = await asyncio.gather(*(site.finish(order) for _ in range(20)))
    assert {run.status for run in runs} == {"compensated"}
    assert await service.effects() == ["-a"] * 20 + ["a"] * 20
    assert await service.query(f"SELECT count(*) FROM {service.table('inbox')}") == [(60,)]
    assert await site.sql("SELECT key FROM sagaflow.inbox") == []


@pytest.mark.both_modes
async def test_retry_and_text_of_any_kind_pass_through_the_inbox(service, site):
    odd, tries = "Zo\u00eb \U0001f600 '\"\\ %s {} \0 " * 2000, itertools.count()
    order = saga(steps=[A, B])
    await site.run(order, service.shop(a=lambda tx: Receipt(n=1 // next(tries))))
    run = await site.finish(order, Order(text=odd))
    assert (run.status, run.input.text, service.calls) == ("completed", odd, ["a", "a", "b"])
    assert await service.effects() == ["a", "b"]


MISTAKES = {
    "commit()": lambda tx: tx.raw.commit(),
    "COMMIT": lambda tx: tx("COMMIT"),
    "rollback()": lambda tx: tx.raw.rollback(),
    "ROLLBACK": lambda tx: tx("ROLLBACK"),
    "close()": lambda tx: tx.raw.close(),
}


async def test_handler_that_ends_its_transaction_has_no_effect_and_spoils_no_other(service, site):
    order = saga(steps=[A], retry=ONCE)
    await site.run(order, service.shop(a=lambda tx: MISTAKES.get(tx.ctx.run_id, lambda tx: None)(tx)))
    for name in MISTAKES:
        assert ((await site.finish(order, id=name)).status, await service.effects()) == ("stopped", []), name
    assert ((await site.finish(order)).status, await service.effects()) == ("completed", ["a"])


async def test_ddl_commits_nothing_early(service, site):
    order = saga(steps=[A], retry=ONCE)
    await site.run(order, service.shop(a=lambda tx: tx("CREATE TABLE more (n integer)") or refuse(tx)))
    run = await site.finish(order)
    assert (run.status, await service.effects()) == ("stopped" if service.vendor == "mysql" else "compensated", [])


@on_servers
@pytest.mark.parametrize("swallows", [False, True], ids=["raised", "swallowed"])
async def test_deadlock_leaves_each_effect_once(service, site, swallows):
    await service.query("CREATE TABLE pair (id integer PRIMARY KEY, n integer)")
    await service.query("INSERT INTO pair VALUES (0, 0), (1, 0)")
    holding = set()

    def cross(tx):
        tx(f"UPDATE pair SET n = n + 1 WHERE id = {tx.ctx.run_id}")
        holding.add(tx.ctx.run_id)
        block_until(lambda: len(holding) == 2)
        with suppress(*[Exception] * swallows):
            tx(f"UPDATE pair SET n = n + 1 WHERE id = 1 - {tx.ctx.run_id}")
        tx("UPDATE pair SET n = n WHERE id = 2")

    order = saga(steps=[A], retry=Retry(attempts=3, delay=0.5) if swallows else ONCE)
    await site.run(order, service.shop(a=cross))
    runs = await asyncio.gather(*(site.finish(order, id=id) for id in "01"))
    assert [run.status for run in runs] == ["completed"] * 2 and len(service.calls) > 2
    assert (await service.effects(), await service.query("SELECT n FROM pair")) == (["a", "a"], [(2,), (2,)])


@on_servers
@pytest.mark.parametrize("moment", ["handler", "commit"])
async def test_lost_connection_uses_no_attempt_and_repeats_no_effect(service, site, moment):
    order, commit = saga(steps=[A], retry=ONCE), b"XA COMMIT" if service.vendor == "mysql" else b"COMMIT"

    def arm(tx):
        if len(service.calls) == 1:
            proxy.cut_after = commit if moment == "commit" else b"SELECT 'now'"
        tx("SELECT 'now'")

    async with Proxy(service.url) as proxy:
        await site.run(order, service.shop(proxy.url, a=arm))
        assert (await site.finish(order)).status == "completed"
        assert (proxy.cut_after, await service.effects()) == (None, ["a"])


async def test_copies_of_a_command_on_several_workers_have_one_effect(service, site):
    order, route = saga(steps=[A]), site.topology.commands(A.contract, False)
    await site.run(order)
    handle = await site.client.start(order, Order())
    (command,) = await site.take(route)
    workers = [await site.run(service.shop()) for _ in range(2)]
    await asyncio.gather(*(site.publish(route, command.body) for _ in range(6)))
    await handle.wait(20)
    await asyncio.gather(*(worker.stop() for worker in workers))
    assert await service.effects() == ["a"]


@on_servers
@pytest.mark.parametrize("checks_snapshot", [False, True], ids=["default", "snapshot"])
async def test_handler_that_outlasts_its_lease_commits_once(service, site, checks_snapshot, monkeypatch):
    monkeypatch.setattr(leases, "LEASE", 0.4)
    if service.vendor == "mysql":
        await service.query(f"SET GLOBAL innodb_snapshot_isolation = {checks_snapshot}")
        site.stack.callback(mariadb.query, service.url, "SET GLOBAL innodb_snapshot_isolation = DEFAULT")

    def dawdle(tx):
        tx("SELECT * FROM effects")
        began = time.monotonic()
        block_until(lambda: time.monotonic() > began + 2 * leases.LEASE)

    order = saga(steps=[A], retry=ONCE)
    await site.run(order, service.shop(isolation="repeatable_read" if checks_snapshot else None, a=dawdle))
    assert ((await site.finish(order)).status, service.calls, await service.effects()) == ("completed", ["a"], ["a"])


@only("django", "session")
async def test_worker_relays_what_a_request_commits_in_its_database(service, site):
    go = Signal("go")
    order = blank().wait(go).step(A)
    await site.run(order, service.shop())
    client = SyncClient(site.settings.broker_url, namespace=site.settings.namespace)
    site.stack.callback(client.close)

    def request(id):
        with suppress(Failed), service.blocking_transaction() as tx:
            client.start(order, Order(), id=id, tx=tx).signal(go, tx=tx)
            if id == "undone":
                raise Failed("the request fails")

    for id in ("undone", "kept"):
        await asyncio.to_thread(request, id)
    await until(service.effects)

    async def is_emptied():
        return not await service.query(f"SELECT id FROM {service.table('outbox')}")

    await until(is_emptied)
    assert [run.id for run in await site.client.list(order)] == ["kept"]


@only("mariadb")
async def test_many_large_records_can_be_written_at_once(service, site):
    database = service.adapter().database(4)
    site.stack.push_async_callback(database.close)
    await database.open()
    writes = [Write(str(n), "shop.a", Record(revision=1, written_at=1, message="'" * 900_000), 1) for n in range(20)]
    assert await database.inbox("one").write(writes) == [True] * 20


@only("session-mariadb", "async-mariadb")
async def test_commit_on_the_sessions_connection_leaves_no_transaction_open(service, site):
    order = saga(steps=[A], retry=ONCE)
    await site.run(order, service.shop(a=lambda tx: tx.raw.connection().commit()))
    assert (await site.finish(order)).status == "stopped"
    await service.query("SET STATEMENT lock_wait_timeout = 5 FOR ALTER TABLE effects ADD n integer")
    assert await service.effects() == []
