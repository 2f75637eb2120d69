"""Every change of a run or a record leaves a dead entry in the index that the polls read, until it is vacuumed."""

import json
import os
import time
from contextlib import AsyncExitStack

import asyncpg
import pytest

from sagaflow.store.postgres.database import Postgres
from sagaflow.store.sql.statements import statement
from tests.conftest import empty_database, execute
from tests.site import until

DEAD = int(os.environ.get("DEAD_ROWS", "20000"))
LIVE = 6 * DEAD
"""The dead rows stay under the fifth of a table at which a server's own settings would vacuum it."""

ROWS = {
    "runs": "(namespace, id, uid, saga, version, started_at, revision, status, shape, head, ended_at, wake_at) "
    "SELECT 'n', n, n, 'order', 1, n, 1, 'completed', '', '', n, CASE WHEN n <= {dead} THEN n END",
    "inbox": "(namespace, key, contract, revision, sent_at, record, wake_at) "
    "SELECT 'n', n, 'shop.a', 1, n, '', CASE WHEN n <= {dead} THEN n END",
    "outbox": "(namespace, saga, body, taken_until) "
    "SELECT 'n', 'order', '', CASE WHEN n <= {dead} THEN n ELSE 1e10 END",
}
FINISH = {
    "runs": "UPDATE sagaflow.runs SET wake_at = NULL WHERE wake_at IS NOT NULL",
    "inbox": "UPDATE sagaflow.inbox SET wake_at = NULL WHERE wake_at IS NOT NULL",
    "outbox": "DELETE FROM sagaflow.outbox WHERE taken_until < 1e10",
}
NOW = time.time()
POLLS = {
    "find_due_runs": ("n", ["order/1"], NOW, 512, []),
    "find_due_records": ("n", ["shop.a"], NOW, 256, 1 << 20),
    "take_outbox": ("n", ["order"], NOW, NOW + 5, 256, 1 << 20),
}


@pytest.fixture
def database_url(own_servers):
    """Autovacuum looks every second, and not every minute. What it then decides to do is as by default."""
    url = own_servers.database_url
    execute(url, "ALTER SYSTEM SET autovacuum_naptime = 1")
    execute(url, "SELECT pg_reload_conf()")
    with empty_database(url) as empty:
        yield empty
    execute(url, "ALTER SYSTEM RESET autovacuum_naptime")
    execute(url, "SELECT pg_reload_conf()")


async def blocks_read(connection):
    found = {}
    for name, arguments in POLLS.items():
        explained = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement('postgres', name)}"
        plan = json.loads(await connection.fetchval(explained, *arguments))[0]["Plan"]
        found[name] = plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
    return found


async def test_polls_stay_cheap_when_large_tables_have_many_dead_rows(database_url):
    await (database := Postgres(database_url)).open()
    await database.close()
    async with AsyncExitStack() as stack:
        connection = await asyncpg.connect(database_url, server_settings={"enable_seqscan": "off", "jit": "off"})
        stack.push_async_callback(connection.close)
        for table, rows in ROWS.items():
            await connection.execute(
                f"INSERT INTO sagaflow.{table} {rows.format(dead=DEAD)} FROM generate_series(1, {LIVE}) n"
            )
        await connection.execute("SELECT pg_stat_force_next_flush()")
        await connection.execute("VACUUM ANALYZE")
        await connection.execute(";".join([*FINISH.values(), "SELECT pg_stat_force_next_flush()"]))

        async def are_cheap():
            print(blocks := await blocks_read(connection))
            return max(blocks.values()) < 20

        await until(are_cheap, 40)
