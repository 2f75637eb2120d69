"""The Node participant of examples/node, against the real orchestrator."""

import asyncio
import json
import os
import runpy
import shutil
import subprocess

import pytest

from sagaflow import Saga
from sagaflow.core.protocol.keys import idempotency_key, record_key
from tests.processes import ROOT, Processes
from tests.site import until

EXAMPLE = ROOT / "examples/node"
orders = runpy.run_path(str(EXAMPLE / "orders.py"))
Item, reserve = orders["Item"], orders["reserve"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    for tool in ("node", "npm"):
        assert shutil.which(tool), f"{tool} is not on the PATH. Install Node 20.10 or later."
    folder = tmp_path_factory.mktemp("node")
    for name in ("package.json", "participant.js"):
        shutil.copy(EXAMPLE / name, folder)
    subprocess.run(
        ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True, timeout=120
    )
    return folder


class Warehouse:
    def __init__(self, script, folder, env):
        self.script, self.folder, self.env = script, folder, env
        self.process = None

    async def start(self):
        self.process = await asyncio.create_subprocess_exec(
            "node", self.script, cwd=self.folder, env=self.env, stdout=subprocess.PIPE
        )
        assert await asyncio.wait_for(self.process.stdout.readline(), 60) == b"ready\n"

    async def kill(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            await self.process.wait()

    @property
    def state(self):
        return json.loads((self.folder / "warehouse.json").read_text())


@pytest.fixture
async def warehouse(installed, tmp_path, broker_url, namespace):
    env = {**os.environ, "SAGAFLOW_BROKER_URL": broker_url, "SAGAFLOW_NAMESPACE": namespace}
    warehouse = Warehouse(installed / "participant.js", tmp_path, env)
    yield warehouse
    await warehouse.kill()


async def test_it_completes_and_compensates(site, warehouse):
    twice = Saga("twice", Item).step(reserve).step(reserve.named("again"))
    await warehouse.start()
    await site.run(twice)
    assert (await site.finish(twice, Item(sku="tea", quantity=10))).status == "completed"
    assert warehouse.state["stock"] == {"tea": 80}

    run = await site.finish(twice, Item(sku="tea", quantity=50))
    assert (run.status, run.failure.code) == ("compensated", "out_of_stock")
    assert warehouse.state["stock"] == {"tea": 80}
    for name, record in warehouse.state["inbox"].items():
        assert record["key"] == idempotency_key(record_key(*name.split("/")), 0)


async def test_it_settles_and_still_blocks_the_late_command_after_a_restart(site, warehouse):
    order = Saga("order", Item).step(reserve)
    actions, settles = (site.topology.commands(reserve.contract, urgent) for urgent in (False, True))
    await warehouse.start()  # It declares its queues.
    await warehouse.kill()
    orchestrator = await site.run(order)
    handle = await site.client.start(order, Item(sku="tea", quantity=1))
    (late,) = await site.take(actions)
    await handle.cancel("too slow")
    await until(lambda: site.depth(settles))
    await (await (await site.channel()).get_queue(actions.queue)).purge()
    await warehouse.start()
    assert (await handle.wait(30)).status == "compensated"
    await orchestrator.stop()
    await warehouse.kill()
    await warehouse.start()
    other = json.loads(late.body) | {"uid": "other", "input": {"sku": "tea", "quantity": 7}}
    await site.publish(actions, b"[%b, null, %b]" % (late.body, json.dumps(other).encode()))
    await site.take(site.topology.dead)  # The pack has a bad envelope, so it ends there once the rest is done.
    assert [record["outcome"] for record in warehouse.state["inbox"].values()] == ["blocked", "done"]
    assert warehouse.state["stock"] == {"tea": 93}


async def test_it_passes_conformance(warehouse, tmp_path, broker_url, namespace):
    await warehouse.start()
    arguments = ["conformance", reserve.contract, "--input", '{"sku": "tea", "quantity": 1}', "--compensate", "--json"]
    with Processes(tmp_path, broker_url, namespace=namespace) as processes:
        ran = await asyncio.to_thread(processes.run, *arguments)
    assert ran.code == 0, ran.stderr
    assert {finding["passed"] for finding in ran.json()} == {True}
    assert warehouse.state["stock"] == {"tea": 100}
