import re
import socket

import httpx
import pytest

from sagaflow.dashboard.access import USERS_VARIABLE
from sagaflow.process.exit_codes import Exit
from tests.processes import Processes

APP = """
from sagaflow import App, Saga
app = App(sagas=[Saga("nap", int).sleep(0)])
"""


@pytest.fixture
def processes(tmp_path):
    (tmp_path / "naps.py").write_text(APP)
    with Processes(tmp_path, cwd=tmp_path, env={USERS_VARIABLE: ""}) as started:
        yield started


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def get(url, **options):
    return httpx.get(url, trust_env=False, timeout=30, **options)


def test_command_serves_with_logins_and_exits_cleanly(processes, taken):
    dev = processes.start("dev", "naps:app", "--no-dashboard").ready()
    assert "dashboard" not in dev.stderr.replace(str(processes.folder), "")
    clash = processes.start("dashboard", "--http", f":{taken}")
    served = processes.start("dashboard", "--http", ":0", "--read-only", env={USERS_VARIABLE: "ada:secret"})
    url = served.logged("ready")[0]["url"]
    assert url.startswith("http://127.0.0.1:")
    assert (get(f"{url}healthz").status_code, get(url).status_code) == (200, 401)
    page = get(url, auth=("ada", "secret")).text
    assert "No run is stopped" in page
    assert "read-only" in page
    assert served.stop() == 0
    assert clash.wait() == Exit.CONFIGURATION
    assert "Choose another address" in clash.stderr


def test_command_refuses_another_address_without_authentication(processes):
    # With no database to read, it would end before it listens even if this rule failed.
    refused = processes.run("dashboard", "--http", "192.0.2.7:8420")
    assert refused.code == Exit.CONFIGURATION
    assert "on 192.0.2.7 without authentication" in refused.stderr


def test_dev_takes_a_free_port_and_keeps_it_across_reloads(processes, taken, tmp_path):
    dev = processes.start("dev", "naps:app", "--reload", "--dashboard-port", taken).ready()
    url = re.search(r"The dashboard is at (\S+)", dev.stderr)[1]
    assert str(taken) not in url
    assert "No run is stopped" in get(url).text
    (tmp_path / "naps.py").write_text(APP.replace("sleep(0)", "sleep(0.01)"))
    dev.logged("ready", 2)
    assert "No run is stopped" in get(url).text
    assert dev.stop() == 0
    assert "Traceback" not in dev.stderr
    assert "without waiting" not in dev.stderr
