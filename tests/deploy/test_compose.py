"""docker-compose.yml, with no Docker engine: its own commands, environment and health checks run as plain processes."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from sagaflow.cli.common.app_loader import load_app
from sagaflow.cli.processes.event_loop import CLOSING
from sagaflow.cli.processes.serve import GRACE
from sagaflow.servers.cache import POSTGRES, RABBITMQ, install
from sagaflow.servers.ports import LOOPBACK, free_ports
from tests.deploy import tools
from tests.deploy.shopping import discrepancies, place_orders
from tests.processes import ROOT, Processes, wait_for
from workers import orders, self_service, shop
from workers.gateway import PATH_VARIABLE

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def configuration(**variables):
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return json.loads(tools.run("docker-compose", "--env-file", os.devnull, "config", "--format", "json", env=env))


@pytest.fixture(scope="module")
def services():
    return configuration()["services"]


def built(services):
    return {name: service for name, service in services.items() if "build" in service}


def test_every_part_of_the_shop_has_a_service(services):
    def served(role, kind):
        commands = [service["command"] for service in built(services).values()]
        return {name for command in commands if command[1] == role for name in getattr(load_app(command[2]), kind)}

    assert served("orchestrator", "sagas") == set(shop.app.sagas)
    assert served("worker", "participants") == set(shop.app.participants)


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {LOOPBACK}


def test_nothing_stands_in_the_way_of_scaling(services):
    for name in built(services).keys() - {"dashboard"}:
        assert not {"ports", "container_name", "hostname"} & set(services[name]), name


def test_a_process_has_time_to_drain(services):
    for service in built(services).values():
        assert int(service["stop_grace_period"].removesuffix("s")) > GRACE + CLOSING


def test_servers_are_the_tested_versions_and_keep_their_data(services):
    for name, package in (("rabbitmq", RABBITMQ), ("postgres", POSTGRES)):
        assert services[name]["image"] == f"{name}:{package.default_version}"
        assert [volume["type"] for volume in services[name]["volumes"]] == ["volume"]


def test_processes_log_in_with_the_passwords_that_the_servers_are_given():
    services = configuration(RABBITMQ_PASSWORD="one", POSTGRES_PASSWORD="two", DASHBOARD_PASSWORD="three")["services"]
    broker, database = services["rabbitmq"]["environment"], services["postgres"]["environment"]
    assert (broker["RABBITMQ_DEFAULT_PASS"], database["POSTGRES_PASSWORD"]) == ("one", "two")
    assert services["dashboard"]["environment"]["SAGAFLOW_DASHBOARD_USERS"] == "admin:three"
    for service in built(services).values():
        env = service["environment"]
        assert env["SAGAFLOW_BROKER_URL"] == f"amqp://{broker['RABBITMQ_DEFAULT_USER']}:one@rabbitmq:5672/"
        assert env["SAGAFLOW_DATABASE_URL"] == (
            f"postgresql://{database['POSTGRES_USER']}:two@postgres:5432/{database['POSTGRES_DB']}"
        )


def test_image_is_given_what_it_copies_and_its_user_owns_the_volume(services):
    copied = {source for line in re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE) for source in line.split()}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)
    (uid,) = re.findall(r"^USER ([1-9]\d*)$", DOCKERFILE, re.MULTILINE)
    (volume,) = services["payments"]["volumes"]
    assert f"useradd --uid {uid} shop && install --directory --owner shop {volume['target']}\n" in DOCKERFILE


@pytest.mark.parametrize(("name", "inner_port"), [("rabbitmq", "5672"), ("postgres", "5432")])
def test_health_check_of_a_server_tells_whether_it_listens(services, servers, name, inner_port):
    kind, program, *arguments = services[name]["healthcheck"]["test"]
    program = shutil.which(program) or install(POSTGRES, print) / "bin" / program

    def passes(port):
        command = [program, *(argument.replace(inner_port, str(port)) for argument in arguments)]
        return subprocess.run(command, capture_output=True).returncode == 0

    assert kind == "CMD"
    assert passes(urlsplit(servers.broker_url if name == "rabbitmq" else servers.database_url).port)
    assert not passes(next(free_ports()))


class Container:
    """A service's process, with a loopback port and a folder of its own, and folders in place of its volumes."""

    def __init__(self, service, processes, port):
        self._service, self._processes, self.port = service, processes, port
        self._inner_port = re.fullmatch(r"0\.0\.0\.0:(\d+)", self._after("--http"))[1]
        self.env = dict(service["environment"])
        for name in ("SAGAFLOW_BROKER_URL", "SAGAFLOW_DATABASE_URL"):
            self.env[name] = processes.env[name]
        for volume in service.get("volumes", []):
            folder = str(processes.folder / "volumes" / volume["source"])
            self.env = {name: value.replace(volume["target"], folder) for name, value in self.env.items()}

    def _after(self, option):
        command = self._service["command"]
        return command[command.index(option) + 1]

    def _mapped(self, words):
        return [re.sub(rf"[\d.]+:{self._inner_port}\b", f"{LOOPBACK}:{self.port}", word) for word in words]

    def start(self):
        program, *arguments = self._mapped(self._service["command"])
        assert program == "sagaflow"
        folder = self._processes.folder / f"container-{self.port}"
        shutil.copytree(ROOT / "workers", folder / "workers")
        self.process = self._processes.start(*arguments, env=self.env, cwd=folder)

    def is_healthy(self):
        kind, program, *arguments = self._mapped(self._service["healthcheck"]["test"])
        assert (kind, program) == ("CMD", "python")
        assert str(self.port) in arguments[-1], "the health check asks another port than the one that is served"
        return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0

    def wait_until_healthy(self):
        self.process.ready()
        wait_for(self.is_healthy, explain=lambda: self.process.stderr)

    def get(self, path, **headers):
        return httpx.get(f"http://{LOOPBACK}:{self.port}{path}", headers=headers, trust_env=False, timeout=30)


def up(services, processes, **scale):
    """Start each service once those that it depends on are healthy. The test's servers stand in for the images."""
    ports, waiting, containers = free_ports(), built(services), {}
    while waiting:
        wave = [name for name, service in waiting.items() if not waiting.keys() & service["depends_on"].keys()]
        for name in wave:
            service = waiting.pop(name)
            containers[name] = [Container(service, processes, next(ports)) for _ in range(scale.get(name, 1))]
        starting = [container for name in wave for container in containers[name]]
        for container in starting:
            container.start()
        for container in starting:
            container.wait_until_healthy()
    return containers


async def test_shop_runs_as_the_file_says_with_payments_doubled(
    services, tmp_path, broker_url, database_url, namespace
):
    with Processes(tmp_path, broker_url, database_url, namespace) as processes:
        containers = up(services, processes, payments=2)
        first, second = containers["payments"]
        sagas = [orders.place_order, orders.place_order_choreographed, self_service.place_cancellable_order]

        runs = []
        while not all('ending="done"' in replica.get("/metrics").text for replica in (first, second)):
            assert len(runs) < 200, "one replica is given no work"
            runs += await place_orders(broker_url, namespace, sagas, 3)
        assert first.process.stop() == 0
        assert not first.is_healthy()
        runs += await place_orders(broker_url, namespace, sagas, 1)
        assert await discrepancies(database_url, second.env[PATH_VARIABLE], runs) == []

        (dashboard,) = containers["dashboard"]
        login = f"Basic {base64.b64encode(dashboard.env['SAGAFLOW_DASHBOARD_USERS'].encode()).decode()}"
        (published,) = services["dashboard"]["ports"]
        assert f"0.0.0.0:{published['target']}" in services["dashboard"]["command"]
        for host in ("localhost", LOOPBACK):
            address = f"{host}:{published['published']}"
            assert dashboard.get("/", host=address).status_code == 401
            assert dashboard.get("/", host=address, authorization=login).status_code == 200

        everything = [container.process for replicas in containers.values() for container in replicas]
        for process in everything:
            process.popen.terminate()
        assert [process.wait() for process in everything] == [0] * len(everything)
