"""Faults of PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from chaos.faults.blow import Blow, Dud, confirm
from chaos.stage import connect

SESSIONS_ON_STANDBY = "SELECT sum(sessions) FROM pg_stat_database WHERE pg_is_in_recovery()"
TIMELINE = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"


@asynccontextmanager
async def kill_database(blow: Blow) -> AsyncIterator[None]:
    await asyncio.to_thread(blow.stage.servers.postgres.kill)
    await asyncio.sleep(blow.seconds)
    await asyncio.to_thread(blow.stage.servers.postgres.start)
    yield


@asynccontextmanager
async def lead_to_standby(blow: Blow) -> AsyncIterator[None]:
    """Connections that reach the standby are not cut afterwards, so the processes must leave it by themselves."""
    stage, proxy = blow.stage, blow.stage.database_proxy
    async with connect(stage.standby.url) as standby:
        before = await standby.fetchval(SESSIONS_ON_STANDBY) + 1  # This session may not have been counted yet.

        async def has_visitors() -> bool:
            await asyncio.sleep(0.1)
            return bool(await standby.fetchval(SESSIONS_ON_STANDBY) > before)

        proxy.lead_to(stage.standby.url)
        proxy.cut()
        try:
            await confirm(has_visitors, "no process connected to the standby")
            await asyncio.sleep(blow.seconds)
        finally:
            proxy.lead_to(stage.servers.database_url)
    yield


@asynccontextmanager
async def switch_over(blow: Blow) -> AsyncIterator[None]:
    """The standby takes the primary's port, where every process finds it read-only until it is promoted."""
    primary, standby = blow.stage.servers.postgres, blow.stage.standby

    async def timeline() -> str:
        async with connect(primary.url) as connection:
            return str(await connection.fetchval(TIMELINE))

    before = await timeline()
    await asyncio.to_thread(standby.wait_for_streaming)
    await asyncio.to_thread(primary.stop)
    await asyncio.to_thread(standby.wait_for_shutdown_record)
    await asyncio.to_thread(standby.take_over, blow.seconds)
    yield
    await asyncio.to_thread(standby.start)
    if await timeline() <= before:
        raise Dud("the address does not lead to a promoted server")
