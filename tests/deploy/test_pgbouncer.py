"""Everything that uses PostgreSQL, through a real PgBouncer that has far fewer connections than its clients."""

import asyncio
import os
import pwd
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import asyncpg
import pytest

from sagaflow.servers.ports import LOOPBACK, free_ports, is_listening
from tests.deploy import tools
from tests.deploy.shopping import discrepancies, place_orders
from tests.processes import Processes, wait_for
from tests.worker.kinds import SAGAS, outcome, role, runner
from tests.worker.test_isolation_levels import LEVEL, set_default
from tests.worker.test_separation import check_that_nothing_is_left
from workers import orders
from workers.gateway import PATH_VARIABLE

POOL = 3


@pytest.fixture
def pooled_url(database_url):
    direct, port, account = urlsplit(database_url), next(free_ports()), {}
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{unquote(direct.username)}" "{unquote(direct.password)}"\n')
        # Round robin gives a client another server connection each time, so nothing works by luck.
        (folder / "pgbouncer.ini").write_text(
            f"""[databases]
* = host={direct.hostname} port={direct.port}
[pgbouncer]
listen_addr = {LOOPBACK}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = {POOL}
server_round_robin = 1
max_client_conn = 200
"""
        )
        if os.geteuid() == 0:  # PgBouncer refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, *folder.iterdir()):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        command, log = [tools.find("pgbouncer"), "pgbouncer.ini"], folder / "log"
        with log.open("w") as stderr, subprocess.Popen(command, cwd=folder, stderr=stderr, **account) as pooler:
            try:
                wait_for(lambda: is_listening(port) or pooler.poll() is not None)
                assert pooler.poll() is None, log.read_text()
                yield direct._replace(netloc=f"{direct.netloc.rpartition('@')[0]}@{LOOPBACK}:{port}").geturl()
            finally:
                pooler.kill()


async def server_connections(database_url):
    connection = await asyncpg.connect(database_url)
    try:
        return await connection.fetchval(
            """SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        )
    finally:
        await connection.close()


def may_be_the_pools_fault(line):
    """A duplicate key is not: it means that both workers took a command that was sent again, and one lost."""
    is_duplicate = "UniqueViolationError" in line.get("exception", "")
    return line["level"] != "info" and not is_duplicate and not line.get("problem", "").startswith("The broker")


async def test_shop_runs_through_a_transaction_pool(tmp_path, broker_url, database_url, pooled_url, namespace):
    ledger, app = tmp_path / "gateway.db", "workers.shop:app"
    with Processes(tmp_path, broker_url, pooled_url, namespace, env={PATH_VARIABLE: str(ledger)}) as processes:
        # The database is empty, so these race to migrate it and to set up the participants.
        fleet = [processes.start(role, app) for role in ("orchestrator", "worker") * 2]
        for process in fleet:
            process.ready()

        runs = await place_orders(broker_url, namespace, [orders.place_order, orders.place_order_choreographed], 10)
        locked = await place_orders(broker_url, namespace, [orders.place_scarce_order], 3)
        runs += locked
        assert await server_connections(database_url) == POOL
        assert await discrepancies(database_url, ledger, runs) == []

        commands = {
            "list": ("--saga", "place_scarce_order", "--json"),
            "show": (locked[0].id, "--json"),
            "queues": ("--json",),
            "doctor": (app, "--json"),
            "check": (app,),
            "audit": ("--json",),
            "retry": ("--status", "stopped", "--dry-run", "--json"),
            "migrate": (app,),
        }
        done = {name: processes.start(name, *arguments) for name, arguments in commands.items()}
        for process in done.values():
            assert process.wait() == 0, process.stdout + process.stderr
        assert {run["id"] for run in done["list"].json()} == {run.id for run in locked}
        assert done["show"].json()["status"] == "completed"
        assert {queue["consumers"] for queue in done["queues"].json()["queues"]} == {2}
        assert done["retry"].json()["matched"] == 0

        # A process waits out a database error and a handler is tried again, so only the logs would show one.
        assert [line for process in fleet for line in process.events() if may_be_the_pools_fault(line)] == []
        assert [process.stop() for process in fleet] == [0] * len(fleet)


async def test_handlers_stay_separate_through_a_pool_with_a_serializable_default(site, pooled_url, caplog):
    await site.run()  # The migration changes the user's search path, so it comes before the pool has connections.
    await set_default(site, "serializable")
    settings, kinds = site.settings.model_copy(update={"database_url": pooled_url}), ("asyncpg", "batch")
    for _ in range(2):
        await site.run(*SAGAS.values(), *(runner(site, kind) for kind in kinds), settings=settings)
    assert set(await asyncio.gather(*(outcome(site, kind, LEVEL) for kind in kinds * 20))) == {"serializable"}
    async with role(site) as tenant:
        await check_that_nothing_is_left(site, "asyncpg", tenant)
    assert "paused" not in caplog.text
