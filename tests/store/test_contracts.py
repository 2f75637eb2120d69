"""What the runtime relies on, from PostgreSQL and SQLite alike, and from RabbitMQ and the local queues alike."""

import asyncio
import sqlite3
from contextlib import suppress

import asyncpg
import pytest
from msgspec.structs import replace

from sagaflow.core.engine import rules
from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Start
from sagaflow.process.backends import connect
from sagaflow.store.database import Escaped
from sagaflow.store.inbox import Write
from sagaflow.store.runs import Change, Filter
from tests.core.driver import Driver, reply_to, three_steps
from tests.site import until

pytestmark = pytest.mark.embedded_too
DEFINITIONS = {"order": {1: three_steps()}}


async def opened(site):
    environment = connect(site.settings, may_embed=True)
    for server in (environment.database, environment.transport):
        await server.open()
        site.stack.push_async_callback(server.close)
    return environment


def started(id, at=1000, uid=None, **labels):
    return rules.apply(DEFINITIONS, None, [Start(saga="order", id=id, input={}, labels=labels)], at, uid or f"u{id}")


async def test_run_is_saved_only_over_the_revision_before_it_and_loads_equal(site):
    store = (await opened(site)).database.runs("one")
    first, rival = started("1"), started("1", uid="other")
    done, failed = (
        rules.apply(DEFINITIONS, first.run, [reply_to(first.messages[0], o)], 1001, "") for o in ("done", "failed")
    )
    saves = [await store.save([Change(turn.run, turn.entry)]) for turn in (first, rival, done, failed)]
    assert [list(saved) for saved in saves] == [["1"], [], ["1"], []]
    (loaded,) = (await store.load(["1", "missing"])).values()
    assert (loaded.run, loaded.history) == (done.run, first.entry.notes + done.entry.notes)


async def test_runs_are_found_by_wake_up_version_label_and_namespace(site):
    database = (await opened(site)).database
    store, turns = database.runs("one"), [started("1", 1002, a="x"), started("2", 1001, a="x", b="'y\"")]
    await store.save([Change(turn.run, turn.entry) for turn in [*turns, started("3", 5000)]])
    assert await store.due([("order", 1)], 2000, 10) == [("order", "2"), ("order", "1")]
    assert await store.due([("order", 1)], 2000, 1) == [("order", "2")]
    assert await store.due([("order", 1)], 2000, 1, skip=["2"]) == [("order", "1")]
    assert await store.due([("order", 2)], 2000, 10) == []
    assert await store.find(Filter(), 10) == ["3", "1", "2"]
    assert await store.find(Filter(labels={"a": "x"}, status="running", step="shop.reserve"), 10) == ["1", "2"]
    assert await store.find(Filter(labels={"a": "x", "b": "'y\""}), 10) == ["2"]
    assert await store.find(Filter(started_after=1001.5, started_before=2000, live=True), 10) == ["1"]
    assert await store.find(Filter(reason="failed"), 10) == await database.runs("two").find(Filter(), 10) == []


async def test_record_has_one_winner_for_each_revision_and_wakes_when_due(site):
    await check_inbox((await opened(site)).database)


async def check_inbox(session):
    store, command = session.inbox("one"), Driver().command
    mine, yours = (Record(revision=1, claim=name, parked=command, wake_at=5, message="\0") for name in ("me", "you"))
    won = await store.write([Write("k", "shop.a", mine), Write("k", "shop.a", yours)])
    assert sorted(won) == [False, True]
    assert await store.write([Write("k", "shop.a", mine), Write("j", "shop.a", replace(mine, wake_at=9))]) == [
        False,
        True,
    ]
    assert await store.read(["none", "k"]) == [(Record(), 0), (mine if won[0] else yours, 0)]
    due = [
        await store.due(*query, 10**6)
        for query in [(["shop.a"], 4, 9), (["shop.a"], 9, 1), (["shop.a", "shop.b"], 9, 9)]
    ]
    assert [[parked.command for parked in found] for found in due] == [[], [command], [command, command]]
    size = due[1][0].size
    assert [len(await store.due(["shop.a"], 9, 9, max_bytes)) for max_bytes in (1, size, size + 1)] == [1, 1, 2]


async def test_transaction_has_the_same_query_methods_and_keeps_only_what_is_committed(site):
    database = (await opened(site)).database
    async with database.transaction(exclusive=True) as transaction:
        tx = transaction.connection
        await tx.execute("CREATE TABLE t (n integer PRIMARY KEY, s text); INSERT INTO t VALUES (0, 'a;b') -- note;")
        await tx.executemany("INSERT INTO t (s, n) VALUES ($2, $1)", [(1, "$2"), (2, "c")])
        assert await tx.execute("UPDATE t SET s = s WHERE n >= $1", 1) == "UPDATE 2"
        assert await tx.execute("INSERT INTO t VALUES ($1, 'd') ON CONFLICT DO NOTHING", 2) == "INSERT 0 0"
        with suppress(asyncpg.PostgresError, sqlite3.Error):
            async with tx.transaction():
                await tx.execute("INSERT INTO t VALUES (3, 'undone')")
                await tx.execute("INSERT INTO t VALUES (0, 'duplicate')")
        with pytest.raises(ValueError, match="cannot take isolation="):
            tx.transaction(isolation="serializable")
        row = await tx.fetchrow("SELECT n, s FROM t WHERE n = $1", 1)
        assert (row[0], row["s"], row.get("x"), dict(row)) == (1, "$2", None, {"n": 1, "s": "$2"})
        assert await tx.fetchval("DELETE FROM t WHERE n = 9 RETURNING n") is None
        await transaction.commit()
    async with database.transaction() as transaction:
        await transaction.connection.execute("DELETE FROM t")
    assert [tuple(row) for row in await site.sql("SELECT * FROM t ORDER BY n")] == [(0, "a;b"), (1, "$2"), (2, "c")]


@pytest.mark.parametrize("mistake", ["SELECT * FROM missing", "/* now */ commit", "ROLLBACK"])
async def test_transaction_that_a_handler_has_spoilt_cannot_be_committed(site, mistake):
    database = (await opened(site)).database
    with pytest.raises((Escaped, asyncpg.PostgresError, sqlite3.Error)):
        async with database.transaction() as transaction:
            await transaction.inbox("one").write([Write("k", "shop.a", Record(revision=1))])
            with suppress(Exception):
                await transaction.connection.execute(mistake)
            transaction.check()
            await transaction.commit()
    assert await database.inbox("one").read(["k"]) == [(Record(), 0)]


async def test_messages_wait_in_order_within_the_prefetch_and_return_unless_acked(site):
    first, route, got = await opened(site), site.topology.requests("order"), []
    assert await first.transport.depth(route.queue) is None
    for body in (b"1", b"2", b"3", b"4"):
        await first.transport.publish(route, body)
    assert await first.transport.depth(route.queue) == (4, 0)
    await first.transport.consume([route], got.append, prefetch=2)
    await until(lambda: len(got) == 2)
    await got[0].ack()
    await until(lambda: len(got) == 3)
    assert [(d.body, d.exchange, d.redelivered) for d in got] == [
        (b, route.exchange, False) for b in (b"1", b"2", b"3")
    ]
    await first.transport.close()
    await first.database.close()

    again = []
    await (await opened(site)).transport.consume([route], again.append, prefetch=10)
    await until(lambda: len(again) == 3)
    assert sorted(d.body for d in again) == [b"2", b"3", b"4"]
    assert all(d.redelivered for d in again if d.body != b"4")


async def test_each_message_goes_to_one_consumer_and_none_to_one_that_is_cancelled(site):
    transport, route, got = (await opened(site)).transport, site.topology.requests("order"), ([], [], [])
    consumers = [await transport.consume([route], mine.append, prefetch=5) for mine in got]
    await consumers[2].cancel()
    await asyncio.gather(*(transport.publish(route, b"%d" % n) for n in range(10)))
    await until(lambda: [len(mine) for mine in got] == [5, 5, 0])
    assert {d.body for mine in got for d in mine} == {b"%d" % n for n in range(10)}
