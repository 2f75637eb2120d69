"""A backlog of large runs does not need more memory than a few of them do."""

import asyncio
import re
import secrets
from pathlib import Path

from tests.deploy.heavy import TEXT_BYTES, weigh
from tests.processes import Processes
from tests.site import until

APP = "tests.deploy.heavy:app"
RUNS, MOST_MB = 400, 300


def peak_mb(process):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1000


async def test_orchestrator_takes_wakes_and_finishes_hundreds_of_large_runs_in_bounded_memory(site, tmp_path):
    settings, text, peaks = site.settings, secrets.token_hex(TEXT_BYTES // 2), {}

    async def runs_that(condition):
        async def all_do():
            return (await site.sql(f"SELECT count(*) FROM sagaflow.runs WHERE {condition}"))[0][0] == RUNS

        await until(all_do, 200)

    with Processes(tmp_path, settings.broker_url, settings.database_url, settings.namespace) as processes:

        def start(role):
            return asyncio.to_thread(processes.start(role, APP).ready)

        (await start("orchestrator")).stop()  # It leaves its queues behind.
        for number in range(RUNS):
            await site.client.start(weigh, text, id=f"run-{number}")
        orchestrator = await start("orchestrator")
        await runs_that("status = 'running'")
        peaks["taking a backlog of starts"] = peak_mb(orchestrator)
        assert await asyncio.to_thread(orchestrator.stop) == 0

        # Once every run's resend is due, the next orchestrator loads them all.
        await runs_that("wake_at < extract(epoch FROM now())")
        ((last_write,),) = await site.sql("SELECT max(written_at) FROM sagaflow.runs")
        orchestrator = await start("orchestrator")
        await runs_that(f"written_at > {last_write!r}")
        peaks["waking them"] = peak_mb(orchestrator)

        worker = await start("worker")
        await runs_that("status = 'completed'")
        peaks["finishing them"] = peak_mb(orchestrator)
        peaks["the worker"] = peak_mb(worker)
        print(peaks)
    assert max(peaks.values()) < MOST_MB, peaks
