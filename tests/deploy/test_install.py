"""Installed into an empty environment outside the checkout, from a wheel and from a git URL."""

import json
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.processes import ROOT, Processes, wait_for


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_works_by_itself(source, tmp_path, broker_url, database_url, namespace, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python, project, copy = tmp_path / "env/bin/python", tmp_path / "project", tmp_path / "copy"
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=copy)
        (package,) = copy.glob("dist/*.whl")
    else:
        for words in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy"],
        ):
            run("git", *words, cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(
        python,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        package,
        "pytest",
        cwd=tmp_path,
    )
    shutil.rmtree(copy)

    listing = "import json, importlib.metadata as m; print(json.dumps(list(map(str, m.files('sagaflow-rabbitmq')))))"
    files = json.loads(run(python, "-c", listing, cwd=tmp_path))
    assert {name.split("/")[0] for name in files if "dist-info" not in name} == {"sagaflow", ".."}
    assert "sagaflow/py.typed" in files and any(name.endswith("/LICENSE") for name in files)

    run(tmp_path / "env/bin/sagaflow", "init", project)
    assert "2 passed" in run(python, "-m", "pytest", "-q", cwd=project)
    installed = {"program": (python, "-m", "sagaflow")}
    order = ("start", "place_order", "--input", '{"sku": "tea"}', "--id", "o-1", "--timeout", "60")
    with Processes(tmp_path, cwd=project) as embedded:
        embedded.start("dev", "shop:app", **installed).ready()
        assert embedded.run(*order, **installed).code == 0
    with Processes(tmp_path, broker_url, database_url, namespace, cwd=project) as site:
        for process in [site.start(role, "shop:app", **installed) for role in ("orchestrator", "worker")]:
            process.ready()
        assert site.run(*order, **installed).code == 0
        dashboard = site.start("dashboard", "--http", "127.0.0.1:0", **installed)
        url = dashboard.logged("ready")[0]["url"]
        assert wait_for(lambda: "o-1" in httpx.get(f"{url.rstrip('/')}/runs", trust_env=False).text)


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("import sagaflow", set()),
        ("from sagaflow import App, Saga, Step", {"pydantic"}),
        ("import sagaflow.cli", {"click"}),
    ],
)
def test_importing_loads_no_library_that_it_does_not_need(code, allowed):
    loaded = set(run(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)", cwd=ROOT).split())
    heavy = {
        "aio_pika",
        "asyncpg",
        "click",
        "jinja2",
        "opentelemetry",
        "pydantic",
        "rich",
        "sqlalchemy",
        "starlette",
        "structlog",
    }
    assert loaded & heavy == allowed
