"""During a rolling upgrade, processes of both versions share the queues and the database."""

import json
import shutil
import subprocess
from collections import Counter

import pytest

from tests.deploy.tools import find
from tests.deploy.upgrade.cases import SOLD, UNDONE, order
from tests.deploy.upgrade.deployment import PATIENCE, Deployment, request
from tests.deploy.upgrade.versions import WORKING_TREE

WAIT = ["wait"]
DECLINED = {"status": "compensated", "code": "declined"}


@pytest.fixture
def site(tmp_path, namespace, broker_url, database_url):
    with Deployment(tmp_path, namespace, broker_url, database_url) as site:
        yield site


def check_effects(site, **effects):
    expected = Counter((id, what) for id, names in effects.items() for what in names.split())
    site.wait_until_none(lambda: expected - site.effects())
    assert {process.stop() for process in site.servers} == {0}
    assert site.effects() == expected
    assert site.depth("dead") == 0


def check_orders(site, client, worker, **earlier):
    """Runs go forward, roll back, back off and start others through events and the outbox."""
    site.call(client, request("order", "slow", order(charge="busy")))
    site.wait_until_none(lambda: not site.calls("slow", "charge"))
    (site.folder / "mended").touch()
    answers = site.call(
        client,
        request("order", "slow", None, WAIT),
        request("order", "sold", order("approval", "pack", "refer"), ["signal", "approval", True], WAIT),
        request("order", "declined", order(charge="decline"), WAIT),
        request("chain", "chained", order(), WAIT),
    )
    assert answers == {
        "slow": {"status": "completed", "code": None, "output": "charge of slow"},
        "sold": {"status": "completed", "code": None, "output": "charge of sold"},
        "declined": DECLINED,
        "chained": {"status": "completed", "code": None},
    }
    site.reach({"chained": "completed"})
    caused = {"from-sold": SOLD, "after-sold": "reserve thanks"}
    check_effects(site, slow=SOLD, sold=f"{SOLD} pack notice refer", declined=UNDONE, chained=SOLD, **caused, **earlier)
    assert {call["version"] for call in site.calls()} == {worker.name}


def test_a_released_worker_goes_on_while_a_new_orchestrator_migrates_its_database(site, released):
    site.serve(released, "everything", "worker")
    # The worker does some work first, so that it has connections and prepared statements from the old schema.
    assert site.call(released, request("chain", "early", order(charge="decline"), WAIT)) == {"early": DECLINED}
    site.serve(WORKING_TREE, "everything", "orchestrator")
    site.reach({"early": "compensated"})
    check_orders(site, client=WORKING_TREE, worker=released, early=UNDONE)


def test_a_released_worker_starts_on_a_database_that_a_new_orchestrator_has_migrated(site, released):
    assert site.serve(released, "idle", "worker")[0].stop() == 0  # It leaves the released schema behind.
    site.serve(WORKING_TREE, "everything", "orchestrator")
    site.serve(released, "everything", "worker")
    check_orders(site, client=released, worker=released)


def test_a_new_worker_serves_a_released_orchestrator(site, released):
    site.serve(released, "everything", "orchestrator")
    site.serve(WORKING_TREE, "everything", "worker")
    check_orders(site, client=WORKING_TREE, worker=WORKING_TREE)


def test_a_released_orchestrator_that_is_left_running_loses_nothing_of_a_new_run(site, released):
    assert site.serve(released, "idle", "worker")[0].stop() == 0
    new, _ = site.serve(WORKING_TREE, "front", "orchestrator", "worker")
    site.call(WORKING_TREE, request("order", "new", order("approval")))
    site.reach({"new": "running: approval"})
    assert new.stop() == 0
    (old,) = site.serve(released, "front", "orchestrator")
    site.call(released, request("order", "new", None, ["signal", "approval", True], timeout=2))
    site.wait_until_none(lambda: not site.depth("dead"))
    assert (old.stop(), site.states()) == (0, {"new": "running: approval"})
    site.serve(WORKING_TREE, "front", "orchestrator")
    site.commands(WORKING_TREE, ["dead-letters", "replay", "--all", "--yes"])
    site.reach({"new": "completed"})


def test_a_chain_hops_between_the_versions_in_both_directions(site, released):
    site.serve(released, "around_payments", "worker")
    site.serve(WORKING_TREE, "payments_only", "worker")
    site.serve(WORKING_TREE, "everything", "orchestrator")
    answers = site.call(
        released,
        request("chain", "sold", order("send"), WAIT),
        request("chain", "undone", order("send", send="decline"), WAIT),
    )
    assert answers == {"sold": {"status": "completed", "code": None}, "undone": DECLINED}
    site.reach({"sold": "completed", "undone": "compensated"})
    hops = [(call["what"], call["version"]) for call in site.calls("undone") if call["what"] != "receipt"]
    assert list(dict.fromkeys(hops)) == [
        ("reserve", "released"),
        ("charge", "new"),
        ("send", "released"),
        ("refund", "new"),
        ("release", "released"),
    ]
    check_effects(site, sold=f"{SOLD} send", undone=f"{UNDONE} charge receipt refund")


def test_a_released_client_starts_signals_cancels_and_asks(site, released):
    site.serve(WORKING_TREE, "front", "orchestrator", "worker")
    site.call(
        released, *(request("order", id, order("approval")) for id in ("approved", "cancelled", "asked", "taken"))
    )
    site.reach(dict.fromkeys(("approved", "cancelled", "asked", "taken"), "running: approval"))
    answers = site.call(
        released,
        request("order", "approved", order("approval"), ["signal", "approval", True], WAIT),
        request("order", "cancelled", None, ["cancel"], WAIT),
        request("order", "asked", None, ["status"]),
        request("order", "taken", order(), WAIT),
        request("order", "absent", None, ["status"]),
    )
    assert answers == {
        "approved": {"status": "completed", "code": None, "output": "charge of approved"},
        "cancelled": {"status": "compensated", "code": "cancelled"},
        "asked": {"status": "running", "code": None},
        "taken": {"error": "Conflict"},
        "absent": {"error": "NotFound"},
    }


def test_the_released_node_participant_serves_a_new_orchestrator(site, released):
    for name in ("package.json", "participant.js"):
        shutil.copy(released.source / "examples/node" / name, site.folder)
    install = [find("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=site.folder, check=True, timeout=PATIENCE)
    node = site.processes.start("participant.js", program=[find("node")])
    site.serve(WORKING_TREE, "warehouse", "orchestrator")
    site.wait_until_none(lambda: "ready" not in node.stdout and f"Node to be ready: {node.stderr}")

    # The warehouse begins with 100 of tea, and each run reserves its quantity twice. In whichever order
    # they go, the small run always finds enough, and the large one finds enough only the first time.
    answers = site.call(
        WORKING_TREE,
        request("twice", "enough", {"sku": "tea", "quantity": 10}, WAIT, by_name=True),
        request("twice", "too-many", {"sku": "tea", "quantity": 60}, WAIT, by_name=True),
    )
    assert answers == {
        "enough": {"status": "completed", "code": None},
        "too-many": {"status": "compensated", "code": "out_of_stock"},
    }
    assert json.loads((site.folder / "warehouse.json").read_text())["stock"] == {"tea": 80}
