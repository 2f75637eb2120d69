"""A standby behind the database's address, connections that go silent, and TLS as managed servers have it."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import httpx
import pytest
import trustme
from sqlalchemy import text

from chaos.proxy import Proxy
from sagaflow import ConfigurationError
from sagaflow.concurrency.outage import is_paused
from sagaflow.process.backends import database_for_reading
from sagaflow.settings import Settings
from sagaflow.store.postgres import watchdog
from tests.conftest import execute
from tests.deploy.replication import primary_and_standby
from tests.processes import Processes
from tests.site import Site, until
from tests.store.test_urls import show
from tests.worker.kinds import KINDS, SAGAS, outcome, runner, sessions

NOTE = "INSERT INTO notes VALUES (1) RETURNING n"


@pytest.fixture(scope="module")
def pair():
    """The test that promotes the standby comes last."""
    with primary_and_standby() as servers:
        execute(servers[0].url, "CREATE TABLE public.notes (n int)")
        yield servers


async def test_address_that_leads_to_a_standby_is_an_outage_that_heals(pair, site, tmp_path):
    primary, standby = pair
    async with Proxy(primary.url) as proxy, AsyncExitStack() as stack, httpx.AsyncClient(trust_env=False) as http:
        broker_url, namespace = site.settings.broker_url, site.settings.namespace
        behind = Site(stack, broker_url, proxy.url, namespace)
        await site.run(*SAGAS.values())
        makers = {kind: sessions(behind, kind, pool_pre_ping=True) for kind in ("session", "async_session")}
        await behind.work(*(runner(behind, kind, makers.get(kind)) for kind in KINDS))
        processes = stack.enter_context(Processes(tmp_path, broker_url, proxy.url, f"{namespace}-idle"))
        idle = processes.start("worker", "workers.inventory:app", "--http", "127.0.0.1:0")
        port = (await asyncio.to_thread(idle.ready)).events("serving http")[0]["port"]

        async def readiness_is(code):
            return (await http.get(f"http://127.0.0.1:{port}/readyz")).status_code == code

        await until(lambda: readiness_is(200))
        proxy.lead_to(standby.url)
        proxy.cut()

        def is_on_standby(session):
            with session:
                return session.scalar(text("SELECT pg_is_in_recovery()"))

        # The service's web requests fill its pools, and those connections stay on the standby afterwards.
        assert await asyncio.to_thread(is_on_standby, makers["session"]())
        assert await makers["async_session"]().run_sync(is_on_standby)
        runs = asyncio.gather(*(outcome(site, kind, NOTE) for kind in KINDS * 3))
        await until(lambda: readiness_is(503))
        await asyncio.sleep(3)  # This is how long the fault lasts.
        assert await readiness_is(503) and not runs.done()
        proxy.lead_to(primary.url)
        assert await runs == ["1"] * 12 and len(await behind.sql("SELECT * FROM notes")) == 12
        await until(lambda: readiness_is(200))


async def test_silent_connections_are_replaced_within_30_s_and_slow_queries_are_not_cut(site, monkeypatch):
    # One command can meet two silent connections in turn: the worker's own, and then a session's.
    assert 2 * watchdog.LOOK_EVERY * (watchdog.LOOKS + 1) < 30
    monkeypatch.setattr(watchdog, "LOOK_EVERY", 1.0)
    async with Proxy(site.settings.database_url) as proxy, AsyncExitStack() as stack:
        behind = Site(stack, site.settings.broker_url, proxy.url, site.settings.namespace)
        makers = {kind: sessions(behind, kind, pool_size=4, pool_pre_ping=True) for kind in KINDS if "session" in kind}
        runners = {kind: runner(behind, kind, makers.get(kind)) for kind in KINDS}
        await site.run(*SAGAS.values())
        await behind.work(*runners.values())
        await site.sql("CREATE TABLE public.notes (kind text PRIMARY KEY)")
        await asyncio.gather(*(outcome(site, kind, "SELECT pg_sleep(0.1)") for kind in KINDS * 2))

        # Each handler has written a row, so its repeat needs the old backend gone. They wait here for the silence.
        gate = await stack.enter_async_context((await site.run()).environment.database.transaction())
        await gate.connection.execute("SELECT pg_advisory_xact_lock(1)")
        wait = "SELECT 1 FROM pg_advisory_xact_lock_shared(1)"
        runs = [asyncio.create_task(outcome(site, one, f"INSERT INTO notes VALUES ('{one}')", wait)) for one in KINDS]

        async def all_wait():
            return len(await site.sql("SELECT 1 FROM pg_stat_activity WHERE query = $1", wait)) == 4

        await until(all_wait)
        proxy.silence()
        began = time.monotonic()
        await gate.commit()
        runs += [asyncio.create_task(outcome(site, kind, "SELECT 1")) for kind in KINDS]

        other = await Site(
            stack, site.settings.broker_url, site.settings.database_url, "slow" + site.settings.namespace
        ).open()
        slow_runners = [runner(other, kind) for kind in KINDS]
        await other.run(*SAGAS.values(), *slow_runners)
        slow = f"SELECT 1 FROM pg_sleep({watchdog.LOOK_EVERY * (watchdog.LOOKS + 1) + 1})"
        slow_runs = asyncio.gather(*(outcome(other, kind, slow) for kind in KINDS))

        assert await asyncio.gather(*runs) == ["1"] * 8 and time.monotonic() - began < 30
        assert await slow_runs == ["1"] * 4 and [len(one.calls) for one in slow_runners] == [1] * 4


async def test_process_stays_paused_for_as_long_as_its_database_is_silent(site, monkeypatch):
    monkeypatch.setattr(watchdog, "LOOK_EVERY", 0.2)
    async with Proxy(site.settings.database_url) as proxy, AsyncExitStack() as stack:
        behind = Site(stack, site.settings.broker_url, f"{proxy.url}?connect_timeout=2", site.settings.namespace)
        await behind.run(*SAGAS.values())
        await until(lambda: not is_paused())
        proxy.freeze()
        await until(is_paused)
        with pytest.raises(TimeoutError):
            await until(lambda: not is_paused(), 2.5)
        proxy.thaw()
        await until(lambda: not is_paused())


async def test_tls_options_check_the_certificate_as_they_promise(pair, tmp_path, monkeypatch):
    authority, roots = trustme.CA(), tmp_path / "roots.pem"
    authority.cert_pem.write_to_path(roots)
    primary, _ = pair
    data = primary._server.folder / "data"
    for name in ("server.crt", "server.key"):
        file = data / name
        file.touch(0o600)
        os.chown(file, data.stat().st_uid, data.stat().st_gid)
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(data / "server.crt")
    certificate.private_key_pem.write_to_path(data / "server.key")
    await asyncio.to_thread(execute, primary.url, "ALTER SYSTEM SET ssl = on")
    await asyncio.to_thread(execute, primary.url, "SELECT pg_reload_conf()")

    async def has_tls():
        return await show(primary.url, "ssl") == "on"

    await until(has_tls)

    checked = ("sslmode=require&channel_binding=require", "sslrootcert=system")
    for query in checked:
        with pytest.raises(ConfigurationError, match="certificate that is not trusted"):
            await show(f"{primary.url}?{query}")
    for query in ("ssl=require", f"channel_binding=require&sslrootcert={roots}"):
        assert await show(f"{primary.url}?{query}") == "sagaflow"
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    for query in checked:
        assert await show(f"{primary.url}?{query}") == "sagaflow"


async def test_of_two_hosts_the_writable_one_is_used_before_and_after_a_switchover(pair, site):
    primary, standby = pair
    both = urlsplit(standby.url)._replace(netloc=f"{urlsplit(standby.url).netloc},127.0.0.1:{primary.port}").geturl()
    await site.run(*SAGAS.values())
    await Site(site.stack, site.settings.broker_url, both, site.settings.namespace).work(runner(site, "asyncpg"))
    assert await outcome(site, "asyncpg", "CREATE TABLE public.moved ()", "SHOW port") == str(primary.port)
    await asyncio.to_thread(primary.stop)

    site.stack.push_async_callback((reader := database_for_reading(Settings.load(database_url=standby.url))).close)
    await reader.open(migrate=False)
    assert (await reader.server_settings()).is_standby  # Commands that only read can still use it.

    run = asyncio.create_task(outcome(site, "asyncpg", "DROP TABLE moved", "SHOW port"))
    await asyncio.to_thread(standby.promote)
    assert await run == str(urlsplit(standby.url).port)
