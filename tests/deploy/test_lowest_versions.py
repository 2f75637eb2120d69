"""The lowest versions of the libraries that pyproject.toml allows."""

import re
import sys
import tomllib
from functools import partial

import httpx

from tests.deploy.test_install import run
from tests.processes import ROOT, Processes, wait_for


def test_saga_and_commands_work_with_the_lowest_versions(tmp_path, broker_url, database_url, namespace, monkeypatch):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = declared["optional-dependencies"]
    wanted = [*declared["dependencies"], *extras["sqlalchemy"], *extras["django"]]
    lowest = [re.sub(r">=([\d.]+)(,<\d+)?", r"==\1", requirement) for requirement in wanted]
    assert all("==" in requirement for requirement in lowest)
    python, project = tmp_path / "env/bin/python", tmp_path / "project"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile", *lowest)

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run(python, "-c", "import sagaflow.django, sagaflow.sqlalchemy, sagaflow.testing")
    run(python, "-m", "sagaflow", "init", project)
    with Processes(tmp_path, broker_url, database_url, namespace, cwd=project) as site:
        site.start = partial(site.start, program=(python, "-m", "sagaflow"))
        served = site.start("dev", "shop:app").ready()
        dashboard = site.start("dashboard", "--http", "127.0.0.1:0")
        started = site.run("start", "place_order", "--input", '{"sku": "tea"}', "--id", "o-1", "--wait")
        assert started.code == 0 and "completed" in started.stdout, served.stderr
        looks = [site.start(*words) for words in (["show", "o-1"], ["queues"], ["doctor"], ["retry", "--help"])]
        assert [look.wait() for look in looks] == [0] * len(looks)
        assert site.run("list", "--no-such-option").code == 2
        url = dashboard.logged("ready")[0]["url"]
        assert wait_for(lambda: "o-1" in httpx.get(f"{url.rstrip('/')}/runs", trust_env=False).text)
