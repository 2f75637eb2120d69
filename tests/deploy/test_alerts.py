"""deploy/alerts.yml, against promtool, the runbook and what a process really serves."""

import re

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from sagaflow.core.inbox import Verdict
from sagaflow.core.protocol.status import Reason
from sagaflow.process.exit_codes import Exit
from tests.deploy import tools
from tests.docs.test_links import anchors
from tests.processes import ROOT, Processes

RULES = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())["groups"][0]["rules"]
SCRAPE_LABELS = {"job", "instance"}


def test_promtool_accepts_the_rules():
    assert f"{len(RULES)} rules found" in tools.run("promtool", "check", "rules", "deploy/alerts.yml")


def test_each_rule_fires_when_it_should():
    assert "SUCCESS" in tools.run("promtool", "test", "rules", "deploy/alerts.test.yml")
    cases = yaml.safe_load((ROOT / "deploy/alerts.test.yml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case.get("alert_rule_test", []) if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in RULES}


def test_runbook_has_an_entry_for_each_alert_and_each_stop_reason():
    entries = {f"docs/runbook.md#{anchor}" for anchor in anchors("docs/runbook.md")}
    assert {rule["annotations"]["runbook"] for rule in RULES} <= entries
    assert {f"docs/runbook.md#{reason.value}" for reason in Reason} <= entries


def test_rules_name_endings_that_exist():
    (endings,) = [found for rule in RULES for found in re.findall(r'ending=~"(.+?)"', rule["expr"])]
    assert set(endings.split("|")) <= {verdict.name.lower() for verdict in Verdict}


def test_every_metric_and_label_that_the_rules_use_is_served(tmp_path, broker_url, database_url, namespace):
    with Processes(tmp_path, broker_url, database_url, namespace) as processes:
        roles = ("orchestrator", "worker")
        fleet = [processes.start(role, "tests.deploy.troubled:app", "--http", "127.0.0.1:0") for role in roles]
        ports = [process.ready().logged("serving http")[0]["port"] for process in fleet]
        assert processes.run("start", "pay", "--input", "1", "--wait").code == Exit.RUN_STOPPED

        def scrape():
            pages = [httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30).text for port in ports]
            return [one for page in pages for family in text_string_to_metric_families(page) for one in family.samples]

        samples = scrape()

    for rule in RULES:
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.+?)\)", rule["expr"])))
        wanted = {*grouped, *re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])} - SCRAPE_LABELS
        selectors = re.findall(r"(sagaflow_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert selectors, rule["alert"]
        for name, matchers in selectors:
            patterns = re.findall(r'(\w+)=~?"(.*?)"', matchers)
            assert any(
                sample.name == name
                and wanted <= sample.labels.keys()
                and all(re.fullmatch(pattern, sample.labels.get(label, "")) for label, pattern in patterns)
                for sample in samples
            ), f"{rule['alert']} needs {name}{{{matchers}}} with the labels {wanted}"
