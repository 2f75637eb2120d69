"""The two ways in which the orchestrators' database goes back in time."""

import asyncio
import time
from typing import NamedTuple

from chaos.postgres import run_tool
from chaos.stage import Stage, connect

LAG = 2.0
AGE_OF_DUMP = 5.0


class Loss(NamedTuple):
    since: float
    """The database has everything that was committed before this time."""
    changes: int
    """At least this many committed changes of runs are gone."""


async def fail_over(stage: Stage) -> Loss:
    """The standby falls behind, the primary dies, and the standby is promoted. The processes stay up."""
    await asyncio.to_thread(stage.standby.wait_for_streaming)
    since = time.time()
    await asyncio.to_thread(stage.standby.stop_following)
    await asyncio.sleep(LAG)
    lost = await _count_changes(stage.servers.database_url) - await _count_changes(stage.standby.url)
    await asyncio.to_thread(stage.servers.postgres.kill)
    await asyncio.to_thread(stage.standby.take_over)
    return Loss(since, lost)


async def restore_dump(stage: Stage) -> Loss:
    """A dump is taken under load, and later restored into the same server while the orchestrators are stopped."""
    postgres, since = stage.servers.postgres, time.time()
    await asyncio.to_thread(run_tool, postgres, "pg_dump", "--format=custom", "--file=dump", "-d", postgres.url)
    await asyncio.sleep(AGE_OF_DUMP)
    await asyncio.gather(*map(stage.fleet.stop, stage.orchestrators))
    before = await _count_changes(postgres.url)
    options = ("--clean", "--if-exists", "--single-transaction")
    await asyncio.to_thread(run_tool, postgres, "pg_restore", *options, "-d", postgres.url, "dump")
    lost = before - await _count_changes(postgres.url)
    await asyncio.gather(*map(stage.start, stage.orchestrators))
    return Loss(since, lost)


async def _count_changes(url: str) -> int:
    async with connect(url) as connection:
        return int(await connection.fetchval("SELECT coalesce(sum(revision), 0) FROM sagaflow.runs"))
