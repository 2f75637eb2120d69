"""The operator's commands, against real processes."""

import asyncio
import json
import re
import signal
import subprocess
import urllib.error
import urllib.request
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from sagaflow.client.broker_rpc import BrokerRpcClient
from tests.cli.support import APP, Deployment, assert_refusal, with_login
from tests.conftest import execute
from tests.processes import wait_for


def test_one_command_resumes_the_runs_that_match_after_a_dry_run_and_leaves_an_audit_record(own):
    own.start("dev", APP).ready()
    ids = [own.begin("careful", {"t": "fail"}, "--label", f"batch={n % 2}") for n in range(6)]
    other = own.begin("order", {"b": "raise"})
    for id in (*ids, other):
        own.until(id, "stopped")
        own.mend(id)
    choice = ("--reason", "failed", "--step", "shop.t", "--label", "batch=0", "--newer-than", "1h")
    assert own.cli("retry", *choice, "--dry-run").stdout.split() == ids[::2]
    assert own.cli("retry", *choice, "--older-than", "30m", "--json").json() == {"matched": 0, "ids": []}
    assert_refusal(own.cli("retry", *choice), 2, "This will retry 3 runs", "--yes")
    assert_refusal(own.cli("retry", "--saga", "order"), 2, "This will retry 1 run (1 of order), and there is no")
    assert_refusal(own.cli("retry", ids[0], *choice), 2, "not both")
    assert_refusal(own.cli("abandon", "--saga", "", "--yes"), 2, "It is empty")
    assert_refusal(own.cli("list", "--older-than", "soon"), 2, "not an age")
    assert own.cli("retry", *choice, "--older-than", "999999d", "--json").json() == {"matched": 0, "ids": []}
    assert len(own.cli("list", "--status", "stopped", "--json").json()) == 7

    done = own.cli("retry", *choice, "--yes", "--by", "ops", "--why", "it is back", "--json").json()
    assert (done["applied"], done["refused"]) == (3, 0)
    for id in ids[::2]:
        assert f"it is back (audit {done['audit']})" in json.dumps(own.until(id, "completed")["history"])
    (entry,) = own.cli("audit", "--json").json()
    assert (entry["by"], entry["outcome"]) == ("ops", "3 applied, 0 refused") and "reason=failed" in entry["what"]
    assert own.cli("cancel", "--saga", "careful", "--newer-than", "999999d", "--yes").code == 0
    assert [own.until(id, "compensated")["id"] for id in ids[1::2]] == ids[1::2]
    assert own.show(other)["status"] == "stopped"


def test_queues_doctor_and_dead_letters_name_each_fault_and_its_fix(own, monkeypatch):
    found = own.cli("doctor")
    assert found.code == 3 and "sagaflow migrate" in found.stdout and "RabbitMQ" in found.stdout
    own.start("orchestrator", APP).ready()
    assert own.cli("doctor", APP).code == 0
    own.begin("b")
    wait_for(lambda: 'Start a worker for "shop"' in own.cli("queues").stdout)
    watcher = own.start("queues", "--watch", "--json")
    own.start("worker", APP).ready()
    wait_for(lambda: (lines := watcher.stdout.split("\n")[:-1]) and "Start a" not in lines[-1])
    assert json.loads(watcher.stdout.split("\n")[0])["dead_letters"] == 0

    # This caller does not wait for the answer, so its refused start is kept at once.
    monkeypatch.setattr("sagaflow.client.rpc.RpcClient.wait_for_record", lambda *_: asyncio.sleep(0))
    send = BrokerRpcClient.send
    monkeypatch.setattr(
        BrokerRpcClient, "send", lambda rpc, one: setattr(one.message, "awaited", None) or send(rpc, one)
    )
    assert own.cli("start", "b", "--input", '{"n": "hunter2"}').code == 0
    (letter,) = wait_for(lambda: own.cli("dead-letters", "--json").json())
    assert "does not fit Script" in letter["reason"] and letter["queue"].endswith(".requests.b")
    assert "hunter2" not in own.cli("dead-letters", "show", letter["id"]).stdout
    assert json.loads(own.cli("dead-letters", "show", letter["id"], "--raw").stdout)["input"] == {"n": "hunter2"}
    assert re.search(r"FAULT +dead letters", own.cli("doctor").stdout)
    assert_refusal(own.cli("dead-letters", "discard"), 2, "Say which")
    assert_refusal(own.cli("dead-letters", "discard", "--all"), 2, "--yes")
    assert_refusal(own.cli("dead-letters", "replay", "nope"), 5, 'no dead letter "nope"')
    assert "would discard 1" in own.cli("dead-letters", "discard", "--all", "--dry-run").stderr
    assert own.cli("dead-letters", "discard", letter["id"]).code == 0
    assert own.cli("dead-letters", "--json").json() == []


def test_doctor_sees_a_memory_alarm_and_a_refused_password(own_servers, tmp_path):
    with Deployment(tmp_path, own_servers.broker_url, own_servers.database_url) as site:
        assert site.cli("migrate").code == 0
        found = site.cli("doctor", "--broker-url", with_login(own_servers.broker_url, "sagaflow", "wrong"))
        assert found.code == 3 and "refused the user name or password" in found.stdout
        own_servers.rabbitmq.ctl("set_vm_memory_high_watermark", "0.0000001")
        try:
            wait_for(lambda: "memory or disk alarm" in site.cli("doctor").stdout)
        finally:
            own_servers.rabbitmq.ctl("set_vm_memory_high_watermark", "0.6")


def get(process, path):
    port = process.logged("serving http")[0]["port"]
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


def metric(process, name, **labels):
    samples = [s for family in text_string_to_metric_families(get(process, "/metrics")[1]) for s in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_probes_and_metrics_add_up_over_processes_and_readiness_follows_consuming(own):
    orchestrator = own.start("orchestrator", APP, "--http", "127.0.0.1:0").ready()
    worker = own.start("worker", APP, "--http", ":0", "--processes", 2).ready()
    wait_for(lambda: get(worker, "/readyz")[0] == get(orchestrator, "/readyz")[0] == 200)
    for id in [own.begin("b") for _ in range(8)]:
        own.until(id, "completed")
    own.until(own.begin("b", {"b": "fail"}), "compensated")
    own.until(own.begin("careful", {"t": "fail"}), "stopped")
    assert metric(orchestrator, "sagaflow_runs_total", saga="b", status="completed") == 8
    assert metric(orchestrator, "sagaflow_live_runs", status="stopped", step="shop.t") == 1
    assert metric(orchestrator, "sagaflow_queue_consumers", queue=f"{own.namespace}.do.shop.b") == 2

    subprocess.run(["kill", f"-{signal.SIGKILL}", str(worker.events("ready")[0]["processes"][0])], check=True)
    wait_for(lambda: get(worker, "/readyz")[0] == 503)
    assert get(worker, "/healthz")[0] == 200
    wait_for(lambda: get(worker, "/readyz")[0] == 200)
    calls = [metric(worker, "sagaflow_handler_calls_total", step="shop.b", ending=end) for end in ("done", "failed")]
    assert calls == [8, 1]

    name = urlsplit(own.env["SAGAFLOW_DATABASE_URL"]).path[1:]
    admin = urlsplit(own.env["SAGAFLOW_DATABASE_URL"])._replace(path="/postgres").geturl()
    execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    execute(admin, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    wait_for(lambda: get(orchestrator, "/readyz")[0] == 503)
    execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    wait_for(lambda: get(orchestrator, "/readyz")[0] == 200)
    assert (worker.stop(), orchestrator.stop()) == (0, 0)


def test_processes_run_with_no_ddl_rights_on_a_schema_made_from_the_printed_sql(own):
    admin, role = own.env["SAGAFLOW_DATABASE_URL"], own.namespace
    execute(admin, f"CREATE ROLE {role} LOGIN PASSWORD 'plain'")
    limited = {"SAGAFLOW_DATABASE_URL": with_login(admin, role, "plain")}
    assert_refusal(own.run("orchestrator", APP, env=limited), 3, "sagaflow migrate --grant")
    limited["SAGAFLOW_MIGRATE"] = "no"
    assert_refusal(own.run("orchestrator", APP, env=limited), 3, "has no sagaflow tables")
    execute(admin, own.cli("migrate", "--sql", "--grant", role).stdout)
    assert own.cli("migrate", APP, "--grant", role).code == 0
    own.start("dev", APP, env=limited).ready()
    assert own.until(own.begin("careful"), "completed")["status"] == "completed"
