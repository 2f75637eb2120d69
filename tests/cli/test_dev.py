"""`sagaflow dev`, and the other commands against it from other processes."""

import json
import sqlite3
from contextlib import closing

import pytest

from sagaflow.process.exit_codes import Exit
from tests.cli.support import APP, assert_refusal, printed_commands


def test_the_commands_that_dev_suggests_work_and_no_server_library_is_loaded(bare, tmp_path):
    dev = bare.start("dev", APP, env={"PYTHONPROFILEIMPORTTIME": "1"}).ready()
    assert f"Its state is in {tmp_path / '.sagaflow' / 'dev.db'}" in dev.stderr
    assert "No participant in this app handles away.x," in dev.stderr
    loaded = {line.split()[-1] for line in dev.stderr.splitlines() if line.startswith("import time:")}
    assert "sqlite3" in loaded
    assert not loaded & {"asyncpg", "aio_pika", "watchfiles"}

    results = [bare.run(*command, env={"SAGAFLOW_NAMESPACE": ""}) for command in printed_commands(dev.stderr)]
    assert len(results) == 3
    for result in results:
        assert (result.code, result.stderr) == (0, "")
        assert "completed" in result.stdout
    assert dev.stop() == 0


def test_dev_names_the_fields_of_the_input(bare):
    start, *_ = printed_commands(bare.start("dev", "workers.shop:app").ready().stderr)
    assert start[:3] == ["start", "place_order", "--input"]
    assert list(json.loads(start[3].replace("...", "0"))) == ["email", "sku", "card", "address", "country"]


@pytest.mark.parametrize("found_by", ["folder", "variable", "option"])
def test_each_command_that_show_prints_works_against_dev(bare, tmp_path, found_by):
    url = f"sqlite:///{tmp_path}/my files/shop.db"
    options = ["--database-url", url] if found_by == "option" else []
    if found_by == "variable":
        bare.env["SAGAFLOW_DATABASE_URL"] = url
    bare.start("dev", APP, *options).ready()
    if found_by != "folder":
        bare.cwd = tmp_path / "my files"

    outcomes = []
    for number in range(5):
        id = bare.begin("order", {"b": "raise"}, *options)
        bare.until(id, "stopped", *options)
        shown = bare.cli("show", id, *options).stdout
        assert "--broker-url" not in shown
        command = [word.replace("<result as JSON>", '{"text": ""}') for word in printed_commands(shown)[number]]
        bare.mend(id)
        acted = bare.cli(*command)
        assert acted.code == 0, acted.stderr
        if command[0] == "resolve":
            assert bare.cli(*printed_commands(acted.stdout)[1]).code == 0
        outcomes.append((command[0], id))
    expected = ["compensated", "compensated", "stopped", "completed", "abandoned"]
    assert [verb for verb, _ in outcomes] == ["resolve", "resolve", "settle", "retry", "abandon"]
    for (_, id), status in zip(outcomes, expected, strict=True):
        bare.until(id, status, *options)
    assert len(bare.cli("list", "--json", *options).json()) == 5


def test_every_run_resumes_after_sigkill(bare, tmp_path):
    bare.env["LEASE"] = "1"
    dev = bare.start("dev", APP).ready()
    scripts = {"b": ("order", {}), "t": ("careful", {}), "s": ("s", {}), "-a": ("order", {"b": "fail"})}
    ids = {handler: bare.begin(saga, {**do, handler: "hang"}) for handler, (saga, do) in scripts.items()}
    for handler, id in ids.items():
        bare.until_called(id, handler)
    dev.kill()

    assert [run["status"] for run in bare.cli("list", "--json").json()] == ["compensating", *["running"] * 3]
    assert_refusal(bare.cli("cancel", ids["b"]), Exit.UNAVAILABLE, "Start `sagaflow dev`")
    assert_refusal(bare.cli("start", "b", "--input", "{}"), Exit.UNAVAILABLE, "Start `sagaflow dev`")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.1)
        queued = bare.begin("b", {}, "--database-url", "sqlite:///.sagaflow/dev.db")

    for id in ids.values():
        bare.mend(id)
    bare.start("dev", APP).ready()
    bare.until(queued, "completed")
    for handler, id in ids.items():
        bare.until(id, "compensated" if handler == "-a" else "completed")
        first_key, second_key = (key for name, _, key in bare.calls(id) if name == handler)
        assert first_key == second_key
    assert [bare.handlers(id) for id in ids.values()] == ["a b b c", "a t t c", "s s", "a b -a -a"]
    with closing(sqlite3.connect(tmp_path / ".sagaflow" / "dev.db")) as file:
        assert file.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_second_dev_on_the_same_file_is_refused(bare):
    bare.start("dev", APP).ready()
    for second in [bare.start("dev", APP, *options) for options in ([], ["--reload"])]:
        second.wait()
        assert_refusal(second, Exit.CONFIGURATION, "Another process is already running", "dev.db")
    bare.until(bare.begin("order"), "completed")


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        (f"worker {APP} --database-url sqlite:///x.db", "cannot serve separate processes"),
        (f"orchestrator {APP} --database-url sqlite:///x.db", "cannot serve separate processes"),
        (f"dev {APP} --database-url sqlite:///x.db --broker-url amqp://127.0.0.1:1/", "or a broker"),
        (f"dev {APP} --broker-url amqp://127.0.0.1:1/", "or set neither"),
        (f"dev {APP} --database-url postgresql://127.0.0.1:1/x", "Set SAGAFLOW_BROKER_URL too"),
        (f"dev {APP} --database-url sqlite://", "names no SQLite file"),
        (f"dev {APP} --database-url sqlite:///.", "Choose another file"),
        ("dev tests.cli.app:empty", "has no sagas or participants"),
        ("list --database-url sqlite:///x.db", "Start `sagaflow dev` on it first"),
    ],
)
def test_settings_that_cannot_work_are_refused_and_make_no_file(bare, tmp_path, command, phrase):
    assert_refusal(bare.cli(*command.split()), Exit.CONFIGURATION, phrase)
    assert not list(tmp_path.rglob("*.db"))


def test_with_urls_dev_runs_on_the_servers(own, tmp_path):
    dev = own.start("dev", APP).ready()
    own.until(own.begin("order"), "completed")
    assert dev.stop() == 0
    assert "Its state is in postgresql://127.0.0.1" in dev.stderr
    assert "@" not in dev.stderr
    assert not (tmp_path / ".sagaflow").exists()
