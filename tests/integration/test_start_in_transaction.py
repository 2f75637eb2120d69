"""`start(tx=...)` starts the run if and only if the caller's transaction commits."""

import asyncio
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import asyncpg
import httpx
import psycopg
import pytest

from sagaflow import Client, ConfigurationError, Conflict, InvalidInput, SyncClient, WaitTimeout
from sagaflow.client import broker_rpc
from tests.conftest import execute
from tests.processes import ROOT, wait_for
from tests.site import A, B, Order, Shop, saga, until


@pytest.mark.both_modes
@pytest.mark.parametrize("kind", ["asyncpg", "AsyncSession", "Session", "psycopg"])
async def test_run_starts_if_and_only_if_the_transaction_commits(site, sessions_for, kind, monkeypatch):
    monkeypatch.setattr(broker_rpc, "FIRST_REMINDER", 0.02)  # Reminders must not start what was rolled back.
    shop, order, url = Shop(), saga(steps=[A]), site.settings.database_url
    await site.run(order, shop)

    async def start(id, ending):
        if kind == "asyncpg":
            site.stack.push_async_callback((tx := await asyncpg.connect(url)).close)
            await (ender := tx.transaction()).start()
        else:
            tx = ender = (
                psycopg.connect(url)
                if kind == "psycopg"
                else sessions_for("asyncpg" if "Async" in kind else "psycopg")()
            )
        handle = await site.client.start(order, Order(), id=id, tx=tx)
        for finish in (getattr(ender, ending), tx.close):
            if asyncio.iscoroutine(result := finish()):
                await result
        return handle

    undone, kept = await start("undone", "rollback"), await start("kept", "commit")
    with pytest.raises(WaitTimeout, match="its transaction has not committed"):
        await undone.wait(0.3)
    assert ((await kept.wait(20)).status, shop.done) == ("completed", [("kept", "a")])


@pytest.mark.embedded_too
async def test_handler_can_start_a_run_with_its_own_commit(site):
    shop, first, second = Shop(transactional=True), saga("first", [A]), saga("second", [B])

    async def start_next(cmd, ctx):
        await site.client.start(second, cmd, id=f"next-{ctx.attempt}", tx=ctx.tx)
        if ctx.attempt == 1:
            raise OSError

    shop.on["a"] = start_next
    await site.run(first, second, shop)
    await site.finish(first)
    assert await until(lambda: [run for run, what in shop.done if what == "b"]) == ["next-2"]


async def test_conflict_found_later_reaches_the_handle_and_dead_letters(site):
    order, connection = saga(steps=[A]), await asyncpg.connect(site.settings.database_url)
    site.stack.push_async_callback(connection.close)
    with pytest.raises(InvalidInput, match="not in a transaction"):
        await site.client.start(order, Order(), tx=connection)
    with pytest.raises(ConfigurationError, match="sagaflow migrate"):
        async with connection.transaction():
            await site.client.start(order, Order(), tx=connection)
    await site.run(order, Shop())
    await site.finish(order, Order(n=1), id="o-1")
    async with connection.transaction():
        handle = await site.client.start(order, Order(n=2), id="o-1", tx=connection)
    with pytest.raises(Conflict):
        await handle.wait(20)
    assert "is taken" in (await site.take(site.topology.dead))[0].headers["sagaflow-reason"]
    with SyncClient(site.settings.broker_url) as blocking, pytest.raises(InvalidInput, match="which is async"):
        async with connection.transaction():
            blocking.start(order, Order(), tx=connection)
    with pytest.raises(InvalidInput, match="tx= is a str"):
        await Client(site.settings.broker_url).start(order, Order(), tx="yes")


def test_order_is_reviewed_though_its_api_had_no_broker_and_was_killed_between_commit_and_publish(own, request):
    admin = own.env["SAGAFLOW_DATABASE_URL"]
    execute(admin, f"CREATE DATABASE {own.namespace}")
    request.addfinalizer(lambda: execute(admin, f"DROP DATABASE {own.namespace} WITH (FORCE)"))
    orders_url = urlsplit(admin)._replace(path=f"/{own.namespace}").geturl()
    own.env["ORDERS_DATABASE_URL"], service = orders_url, {"SAGAFLOW_DATABASE_URL": orders_url}
    for process in (
        own.start("orchestrator", "examples.api.orders:app"),
        own.start("worker", "examples.api.orders:app", env=service),
    ):
        process.ready()

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        env = {**os.environ, **own.env, "SAGAFLOW_BROKER_URL": f"amqp://127.0.0.1:{nowhere.getsockname()[1]}/"}
        web = httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60)

        def serve():
            command = [sys.executable, "-m", "uvicorn", "examples.api.web:api", "--fd", str(listener.fileno())]
            api = subprocess.Popen(command, env=env, cwd=ROOT, pass_fds=[listener.fileno()])
            request.addfinalizer(lambda: (api.kill(), api.wait()))
            return api

        api, close = serve(), {"Connection": "close"}
        orders = [{"id": "small", "cents": 500}, {"id": "large", "cents": 10**6}, {"id": "small", "cents": 7}]
        assert [web.post("/orders", json=order, headers=close).status_code for order in orders] == [202, 202, 409]
        api.kill()
        api.wait()
        assert own.cli("list", "--json").json() == []
        serve()
        relay = own.start("relay", env=service)
        states = lambda: [web.get(f"/orders/{id}").json()["state"] for id in ("small", "large")]  # noqa: E731
        wait_for(lambda: states() == ["approved", "rejected"])
    assert len(own.cli("list", "--json").json()) == 2 and relay.stop() == 0
