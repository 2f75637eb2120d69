import json
import os
import signal
import time
from unittest.mock import AsyncMock

import pytest

from sagaflow.cli.runs import filters
from sagaflow.core.protocol.status import Reason, Status
from sagaflow.process.exit_codes import Exit
from tests.cli.support import APP, assert_refusal
from tests.processes import wait_for


def test_a_run_is_started_listed_and_shown_by_real_processes(site):
    options = ("--id", "first", "--label", "who=c7", "--wait", "--json")
    started = site.run(
        "start", "order", "--input", "-", *options, input='{"text": "tea"}', env={"SAGAFLOW_DATABASE_URL": ""}
    )
    assert (started.code, started.stderr, started.json()["status"]) == (0, "", "completed")

    no_broker = {"SAGAFLOW_BROKER_URL": ""}
    [listed] = site.run("list", "--label", "who=c7", "--json", env=no_broker).json()
    shown = site.run("show", "first", "--json", env=no_broker).json()
    for run in (started.json(), listed, shown):
        assert (run["id"], run["saga"], run["status"], run["reason"]) == ("first", "order", "completed", None)
        assert [(step["name"], step["status"]) for step in run["steps"]] == [(f"shop.{n}", "done") for n in "abc"]
    assert shown["inputs"]["shop.b"]["text"] == "tea"
    assert shown["results"]["shop.b"] == {"text": "tea"}
    assert shown["keys"] == {f"shop.{name}": {"do": key} for name, _, key in site.calls("first")}
    assert shown["flags"] == []
    assert [event["event"] for event in shown["history"]] == ["started", *["sent", "done"] * 3, "completed"]


@pytest.mark.parametrize(
    ("do", "code", "said"),
    [({"b": "fail"}, Exit.RUN_NOT_COMPLETED, "compensated"), ({"b": "raise"}, Exit.RUN_STOPPED, "stopped (unknown")],
)
def test_waiting_exits_with_what_became_of_the_run(site, do, code, said):
    result = site.cli("start", "order", "--input", json.dumps({"do": do}), "--wait")
    assert result.code == code
    assert said in result.stdout
    assert 'At step "shop.b"' in result.stdout
    assert "sagaflow show " in result.stdout


def test_a_time_out_and_ctrl_c_leave_the_run_alone(site):
    hang = ("start", "order", "--input", '{"do": {"b": "hang"}}')
    assert_refusal(site.cli(*hang, "--id", "slow", "--timeout", 0.1), Exit.TIMEOUT, '"slow"', "not affected")
    waiter = site.start(*hang, "--wait")
    id = wait_for(lambda: waiter.stderr).split('"')[1]
    waiter.signal(signal.SIGINT)
    waiter.wait()
    assert_refusal(waiter, Exit.INTERRUPTED, "Interrupted")
    for run in ("slow", id):
        site.mend(run)
        site.until(run, "completed")


def test_a_repeated_start_is_the_same_run_and_another_input_is_a_conflict(site, tmp_path):
    (tmp_path / "order.json").write_text('{"n": 1}', "utf-8-sig")
    for input in (f"@{tmp_path / 'order.json'}", '{"n": 1}'):
        assert site.cli("start", "order", "--id", "twice", "--input", input, "--wait").code == 0
    assert site.handlers("twice") == "a b c"
    assert_refusal(site.cli("start", "order", "--id", "twice", "--input", '{"n": 2}'), Exit.CONFLICT, "another input")


def test_without_an_orchestrator_start_and_show_say_so(own):
    orchestrator = own.start("orchestrator", APP).ready()
    id = own.begin("unheard")
    assert "overdue" not in own.cli("show", id).stdout
    assert orchestrator.stop() == 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.1)
        queued = own.cli("start", "order", "--input", "{}", "--id", "queued", "--json")
        assert_refusal(queued, Exit.OK, 'No orchestrator has recorded run "queued" yet')
        assert queued.json()["recorded"] is False
        assert own.cli("start", "order", "--input", "{}", "--id", "queued").stdout == "Run queued of order is queued\n"
        patch.setattr("sagaflow.store.sql.runs.SqlRunStore.now", AsyncMock(return_value=time.time() + 3600))
        assert "no orchestrator is running with version 1" in own.cli("show", id).stdout
    assert_refusal(own.cli("cancel", id, "--timeout", 0.1), Exit.TIMEOUT, "No orchestrator answered", "queued")


def test_list_filters_and_puts_the_newest_first(site):
    scripts = [("order", {}), ("order", {"b": "raise"}), ("careful", {"t": "fail"})]
    ids = [site.begin(saga, do, "--label", "batch=x=1", "--label", f"saga={saga}") for saga, do in scripts]
    for id, status in zip(ids, ["completed", "stopped", "stopped"], strict=True):
        site.until(id, status)

    def listed(*filters):
        return [ids.index(run["id"]) for run in site.cli("list", "--label=batch=x=1", "--json", *filters).json()]

    assert listed() == [2, 1, 0]
    assert listed("--saga", "order") == listed("--label", "saga=order") == [1, 0]
    assert listed("--status", "stopped") == [2, 1]
    assert listed("--reason", "unknown") == listed("--step", "shop.b") == [1]
    assert listed("--namespace", "another") == []
    page = site.cli("list", "--label=batch=x=1", "--limit", 1)
    assert [line.split()[:5] for line in page.stdout.splitlines()] == [
        ["ID", "SAGA", "STATUS", "REASON", "STEP"],
        [ids[2], "careful", "stopped", "failed", "shop.t"],
    ]
    assert "more than these 1" in page.stderr
    assert "No runs match" in site.cli("list", "--saga", "none").stderr


def test_list_offers_every_status_and_reason():
    assert (set(filters.STATUSES), set(filters.REASONS)) == (set(Status), set(Reason))


def test_show_prints_the_timeline_of_a_rollback(site):
    id = site.begin("order", {"b": "fail"})
    site.until(id, "compensated")
    output = site.cli("show", id).stdout
    timeline = output.split("Timeline\n")[1].split("\n\n")[0]
    assert [" ".join(line.split()[1:]) for line in timeline.splitlines()] == [
        "started",
        "sent shop.a",
        "done shop.a",
        "sent shop.b",
        "failed shop.b declined",
        "rolling_back",
        "sent undo shop.a",
        "done undo shop.a",
        "compensated",
    ]
    assert "card: declined" in output


def test_show_says_what_a_moving_run_waits_for(site):
    slow, retrying = site.begin("order", {"b": "hang"}), site.begin("patient", {"b": "raise"})
    site.until_called(slow, "b")
    output = site.cli("show", slow).stdout
    assert 'For participant "shop" to answer for step "shop.b"' in output
    assert "the run stops at" in output
    assert "(in 15 min)" in output
    site.mend(slow)

    site.until(retrying, lambda run: run["waiting"]["on"] == "retry")
    output = site.cli("show", retrying).stdout
    assert "attempt 1: ConnectionError: the gateway timed out" in output
    assert "The next attempt is due at" in output


def test_users_text_is_neither_markup_nor_control_codes(site):
    text = "[/red] [bold]x :smile: \x1b[2J\x9b31m\r\n\u202e"
    id = site.begin("careful", {"t": "fail"}, "--label", "[/x]=[link=y]\u202e", id="[/bold] \u202e", text=text)
    assert site.until(id, "stopped")["failure"]["message"] == text
    commands = [("show", id), ("show", id, "--json"), ("list",), ("abandon", id, "--why", text), ("show", text)]
    results = [site.cli(*command) for command in commands]
    for result in results:
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
    assert r"[/red] [bold]x :smile: \x1b[2J\x9b31m\r\n\u202e" in results[0].stdout
    assert r"[/x]=[link=y]\u202e" in results[0].stdout


def test_a_closed_pipe_ends_the_command_without_a_traceback(site):
    id = site.begin("order")
    reader, writer = os.pipe()
    os.close(reader)
    shown = site.run("show", id, stdout=writer)
    os.close(writer)
    assert_refusal(shown, Exit.CLOSED_PIPE, "closed the pipe")
    assert "Exception ignored" not in shown.stderr
