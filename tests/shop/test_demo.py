import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import aio_pika
import asyncpg
import pytest

from sagaflow.transport.topology import Topology
from tests.processes import ROOT

STORY = (
    "place_order\n     136 completed",
    "place_order_choreographed\n     119 completed",
    "8 compensated: out_of_stock",
    "7 compensated: declined",
    "is stopped (deadline",
    "$ sagaflow settle merchant-1",
    "$ sagaflow retry merchant-1",
    'Run "merchant-1" is completed',
    "undo payments.charge",
    "Run order-34 of place_order_choreographed v1 is compensated",
    "inventory now expects 100 more",
    "270 charges, 15 refunds, 255 parcels, 256 mails, 1 merchant account",
    "Audit passed",
)


@contextmanager
def start_demo(folder, *arguments, **env):
    with subprocess.Popen(
        [sys.executable, "-m", "demo", *arguments],
        cwd=ROOT,
        env={**os.environ, "SAGAFLOW_BROKER_URL": "", "SAGAFLOW_DATABASE_URL": "", "TMPDIR": str(folder), **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def demo(broker_url, database_url, tmp_path):
    return partial(start_demo, tmp_path, SAGAFLOW_BROKER_URL=broker_url, SAGAFLOW_DATABASE_URL=database_url)


def interrupt_at(process, phrase):
    """Return all of its output."""
    output = ""
    for line in process.stdout:
        output += line
        if phrase in line and output.count(phrase) == 1:
            process.send_signal(signal.SIGINT)
    assert process.wait() == 130, output
    return output


def assert_no_file_or_process_is_left(output, folder):
    assert "Traceback" not in output
    assert list(folder.iterdir()) == []
    for pid in re.findall(r"pid (\d+)", output):
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.fixture
def assert_nothing_is_left(broker_url, database_url, tmp_path):
    async def check(output):
        assert_no_file_or_process_is_left(output, tmp_path)
        name = re.search(r"namespace (\w+)", output)[1]
        database = await asyncpg.connect(database_url)
        try:
            assert await database.fetch("SELECT 1 FROM pg_database WHERE datname = $1", name) == []
            assert await database.fetch("SELECT 1 FROM pg_tables WHERE schemaname IN ('public', 'sagaflow')") == []
        finally:
            await database.close()

        topology = Topology(name)
        async with await aio_pika.connect(broker_url) as broker:
            for route in (
                topology.dead,
                topology.markers("place_order"),
                topology.commands("payments.charge", True),
                topology.starts("place_order_choreographed"),
                topology.markers("place_order_choreographed", True),
                topology.subscription("purchasing", "SoldOut"),
            ):
                with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
                    await (await broker.channel()).get_queue(route.queue)
                with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
                    await (await broker.channel()).get_exchange(route.exchange)

    return check


async def test_demo_survives_its_crashes_repairs_the_silent_run_and_passes_its_audit(demo, assert_nothing_is_left):
    with demo() as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    for line in ("SIGKILL to payments", "SIGKILL to orchestrator", *STORY):
        assert line in output
    await assert_nothing_is_left(output)


async def test_ctrl_c_cleans_up(demo, assert_nothing_is_left):
    with demo() as process:
        output = interrupt_at(process, "SIGKILL to payments")
    await assert_nothing_is_left(output)


@pytest.mark.slow
def test_without_servers_the_demo_says_so_and_tells_the_same_story_embedded(tmp_path):
    with start_demo(tmp_path, SAGAFLOW_RABBITMQ_VERSION="none") as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    for line in ('SAGAFLOW_RABBITMQ_VERSION is "none"', "so the demo runs embedded", *STORY):
        assert line in output
    assert output.count("SIGKILL to dev") == 2
    assert_no_file_or_process_is_left(output, tmp_path)


@pytest.mark.slow
def test_embedded_demo_ignores_the_urls_and_cleans_up_after_ctrl_c(tmp_path):
    with start_demo(
        tmp_path, "--embedded", SAGAFLOW_BROKER_URL="unusable", SAGAFLOW_DATABASE_URL="unusable"
    ) as process:
        output = interrupt_at(process, "SIGKILL to dev")
    assert output.startswith("Embedded: ")
    assert_no_file_or_process_is_left(output, tmp_path)


def test_database_that_cannot_be_used_is_named_without_a_traceback(demo, database_url):
    with demo(SAGAFLOW_DATABASE_URL=f"{database_url}_missing") as process:
        output = process.communicate()[0]
    assert process.returncode == 1
    assert '_missing" does not exist' in output
    assert "Traceback" not in output
