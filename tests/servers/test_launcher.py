import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import aio_pika
import asyncpg
import pytest

from sagaflow.servers import Servers, ServersUnavailable

OWNER = """
import sys
from sagaflow.servers import Servers

with Servers():
    print("ready", flush=True)
    sys.stdin.read()
"""

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="inspects processes through /proc")


def living_processes():
    """Map each process to its parent."""
    parents = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = file.read_text().rpartition(")")[2].split()
            if state != "Z":
                parents[int(file.parent.name)] = int(parent)
    return parents


def descendants(pid):
    children = {child for child, parent in living_processes().items() if parent == pid}
    return children.union(*map(descendants, children))


def data_folder(pids):
    commands = (Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in pids)
    return next(Path(word) for words in commands for word in words if "/sagaflow-servers-" in word)


def listeners(pids):
    """The TCP sockets on which `pids` listen, as (address in the kernel's notation, port)."""
    files = set()
    for pid in pids:
        # Root may be refused the files of another user's process.
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    files.add(str(link.readlink()))
    tables = (table.read_text().splitlines()[1:] for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table)
    bound = (row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in files)
    return {(address, int(port, 16)) for address, port in bound}


@needs_proc
async def test_everything_listens_on_loopback_only(own_servers):
    found = listeners(descendants(os.getpid()))
    assert own_servers.rabbitmq.port in {port for _, port in found}
    assert {address for address, _ in found} <= {"0100007F", "00000000000000000000000001000000"}

    connection = await asyncpg.connect(own_servers.database_url)
    assert await connection.fetchval("SHOW listen_addresses") == "127.0.0.1"
    await connection.close()


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_database_keeps_its_rows_across_a_restart(own_servers, namespace, end):
    before = await asyncpg.connect(own_servers.database_url)
    await before.execute(f"CREATE TABLE {namespace} AS SELECT 7 AS kept")

    getattr(own_servers.postgres, end)()
    with pytest.raises(ConnectionRefusedError):
        await asyncpg.connect(own_servers.database_url)
    before.terminate()
    own_servers.postgres.start()

    after = await asyncpg.connect(own_servers.database_url)
    assert await after.fetchval(f"SELECT kept FROM {namespace}") == 7
    assert await after.fetchval("SHOW fsync") == "on"
    await after.close()


@pytest.mark.parametrize("end", ["stop", "kill"])
@pytest.mark.slow
async def test_broker_keeps_its_messages_across_a_restart(own_servers, namespace, end):
    async with await aio_pika.connect(own_servers.broker_url) as connection:
        channel = await connection.channel()
        await channel.declare_queue(namespace, durable=True, arguments={"x-queue-type": "quorum"})
        # RabbitMQ writes its list of quorum queues to disk a moment after it confirms a new one.
        own_servers.rabbitmq.ctl("eval", "[dets:sync(Table) || Table <- dets:all()].")
        await channel.default_exchange.publish(aio_pika.Message(b"kept"), namespace)

    getattr(own_servers.rabbitmq, end)()
    with pytest.raises(ConnectionError):
        await aio_pika.connect(own_servers.broker_url)
    own_servers.rabbitmq.start()

    async with await aio_pika.connect(own_servers.broker_url) as connection:
        queue = await (await connection.channel()).get_queue(namespace)
        async with queue.iterator(timeout=30) as messages:
            assert (await anext(messages)).body == b"kept"


@needs_proc
@pytest.mark.parametrize("ending", [None, "SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_is_left_when_the_owner_ends(ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], start_new_session=True, **pipes) as owner:
        assert owner.stdout.readline() == b"ready\n"
        started = descendants(owner.pid)
        folder = data_folder(sorted(started))
        assert (folder / "postgres/data").is_dir()
        if ending:
            os.killpg(owner.pid, getattr(signal, ending))

    deadline = time.monotonic() + 20
    while (left := started & living_processes().keys()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not left
    assert not folder.exists()


@needs_proc
def test_failed_start_quotes_the_log_and_leaves_nothing_running(tmp_path):
    before = descendants(os.getpid())
    missing = tmp_path / "missing.pem"
    with pytest.raises(ServersUnavailable) as caught, Servers(tls=(missing, missing, missing)):
        pass
    assert "RabbitMQ failed to start" in str(caught.value)
    assert "ssl_options" in str(caught.value)
    assert descendants(os.getpid()) <= before


async def test_each_test_gets_an_empty_database_of_its_own(database_url, servers):
    connection = await asyncpg.connect(database_url)
    assert database_url != servers.database_url
    assert await connection.fetchval("SELECT count(*) FROM pg_stat_user_tables") == 0
    await connection.close()
