import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import aio_pika
import asyncpg
import pytest

from sagaflow.transport.topology import Topology

ROOT = Path(__file__).parents[2]


@pytest.fixture
def demo(broker_url, database_url, tmp_path):
    @contextmanager
    def start(**env):
        urls = {"SAGAFLOW_BROKER_URL": broker_url, "SAGAFLOW_DATABASE_URL": database_url}
        with subprocess.Popen(
            [sys.executable, "-m", "demo"],
            cwd=ROOT,
            env={**os.environ, **urls, "TMPDIR": str(tmp_path), **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    return start


@pytest.fixture
def assert_nothing_is_left(broker_url, database_url, tmp_path):
    async def check(output):
        assert "Traceback" not in output
        assert list(tmp_path.iterdir()) == []
        for pid in re.findall(r"pid (\d+)", output):
            with pytest.raises(ProcessLookupError):
                os.kill(int(pid), 0)

        name = re.search(r"namespace (\w+)", output)[1]
        database = await asyncpg.connect(database_url)
        try:
            assert await database.fetch("SELECT 1 FROM pg_database WHERE datname = $1", name) == []
            assert await database.fetch("SELECT 1 FROM pg_tables WHERE schemaname IN ('public', 'sagaflow')") == []
        finally:
            await database.close()

        topology = Topology(name)
        async with await aio_pika.connect(broker_url) as broker:
            for route in (topology.dead, topology.markers("place_order"), topology.commands("payments.charge", True)):
                with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
                    await (await broker.channel()).get_queue(route.queue)
                with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
                    await (await broker.channel()).get_exchange(route.exchange)

    return check


async def test_demo_survives_its_crashes_repairs_the_silent_run_and_passes_its_audit(demo, assert_nothing_is_left):
    with demo() as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    for line in (
        "SIGKILL to payments",
        "SIGKILL to orchestrator",
        "255 completed",
        "15 compensated: out_of_stock",
        "15 compensated: declined",
        "is stopped (deadline",
        "$ sagaflow settle merchant-1",
        "$ sagaflow retry merchant-1",
        'Run "merchant-1" is completed',
        "undo payments.charge",
        "270 charges, 15 refunds, 255 parcels, 256 mails, 1 merchant account",
        "Audit passed",
    ):
        assert line in output
    await assert_nothing_is_left(output)


async def test_ctrl_c_cleans_up(demo, assert_nothing_is_left):
    output = ""
    with demo() as process:
        for line in process.stdout:
            output += line
            if "SIGKILL to payments" in line:
                process.send_signal(signal.SIGINT)
        process.wait()
    assert process.returncode == 130, output
    await assert_nothing_is_left(output)


def test_database_that_cannot_be_used_is_named_without_a_traceback(demo, database_url):
    with demo(SAGAFLOW_DATABASE_URL=f"{database_url}_missing") as process:
        output = process.communicate()[0]
    assert process.returncode == 1
    assert '_missing" does not exist' in output
    assert "Traceback" not in output
