"""The released version leaves runs in every state. The working tree reads them the same, and finishes them.

The fixtures are the stages of one upgrade, which is made once on real servers and once in an embedded file.
"""

import secrets
from collections import defaultdict
from contextlib import ExitStack

import pytest

from tests.conftest import empty_database
from tests.deploy.upgrade.cases import all_cases
from tests.deploy.upgrade.deployment import Deployment
from tests.deploy.upgrade.finishing import expected_effects, finish_runs
from tests.deploy.upgrade.leaving import leave_runs
from tests.deploy.upgrade.rare import RARE_DOCUMENTS
from tests.deploy.upgrade.stored import losses, lost_in_loading, read_documents
from tests.deploy.upgrade.versions import WORKING_TREE


def read(site, version):
    ids = sorted(site.states())
    commands = [("list", "--limit", "1000"), ("dead-letters",), *(("show", id) for id in ids)]
    runs, letters, *shown = site.commands(version, *commands)
    return {"list": runs, "dead-letters": letters, "show": dict(zip(ids, shown, strict=True))}


@pytest.fixture(scope="module", params=["servers", "embedded"])
def site(request, tmp_path_factory):
    with ExitStack() as stack:
        urls = ()
        if request.param == "servers":
            servers = request.getfixturevalue("servers")
            urls = servers.broker_url, stack.enter_context(empty_database(servers.database_url))
        folder = tmp_path_factory.mktemp(request.param)
        yield stack.enter_context(Deployment(folder, f"t{secrets.token_hex(5)}", *urls))


@pytest.fixture(scope="module")
def before(site, released):
    """What the released version has left, as it prints it and as it stored it."""
    leave_runs(site, released)
    return read(site, released) | {"documents": read_documents(site)}


@pytest.fixture(scope="module")
def opened(site, before):
    """What the working tree prints, once a process that moves no run has migrated the database."""
    (process,) = site.serve(WORKING_TREE, "idle", "worker")
    assert process.stop() == 0
    return read(site, WORKING_TREE)


@pytest.fixture(scope="module")
def answers(site, before, opened):
    return finish_runs(site, before)


@pytest.fixture(scope="module")
def after(site, answers):
    return read(site, WORKING_TREE)


def test_every_stored_field_survives_a_load_and_dump(before):
    assert lost_in_loading(before["documents"]) == []


def test_fields_that_are_rarely_stored_survive_a_load_and_dump():
    assert lost_in_loading(RARE_DOCUMENTS) == []


def test_runs_are_shown_as_they_were(before, opened):
    # Whether a wake-up is overdue depends on when one looks, and a new version may plan wake-ups in its own way.
    assert list(losses(before["show"], opened["show"], "show", ["waiting.overdue", "waiting.wake_at"])) == []


def test_runs_are_listed_as_they_were(before, opened):
    assert len(before["list"]) == len(before["show"])
    assert list(losses(before["list"], opened["list"], "list")) == []


def test_dead_letters_are_listed_as_they_were(site, before, opened):
    assert [letter["queue"] for letter in before["dead-letters"]] == [f"{site.namespace}.events.mail.Charged"]
    assert list(losses(before["dead-letters"], opened["dead-letters"], "dead-letters")) == []


def test_every_run_ends_as_it_should_and_frees_its_locks(site, after):
    assert site.states() == {id: case.after for id, case in all_cases(site).items()}
    assert [id for id, run in after["show"].items() if run["flags"]] == []
    assert after["show"]["resolved"]["results"]["payments.charge"] == "by hand"
    assert site.sql("SELECT * FROM sagaflow.locks") == site.sql("SELECT * FROM sagaflow.outbox") == []


def test_runs_keep_their_history_and_results(before, after):
    for id, old in before["show"].items():
        new = after["show"][id]
        kept = {name: old[name] for name in ("input", "inputs", "results", "labels", "started_at", "history")}
        assert list(losses(kept, new | {"history": new["history"][: len(old["history"])]}, id)) == []


def test_each_effect_happens_and_each_event_is_handled_exactly_once(site, after):
    assert site.effects() == expected_effects(site)


def test_a_step_that_both_versions_try_keeps_its_idempotency_key(site, after):
    keys, versions = defaultdict(set), defaultdict(set)
    for call in site.calls():
        keys[call["run"], call["what"]].add(call["key"])
        versions[call["run"], call["what"]].add(call["version"])
    tried_by_both = {step for step in versions if len(versions[step]) == 2}
    assert tried_by_both >= {
        ("unknown", "charge"),
        ("backing-off", "charge"),
        ("chain-parked", "charge"),
        ("rolling-back", "release"),
        ("claimed", "pack"),
        ("event-parked", "receipt"),
    }
    # Only a definite failure changes a key.
    changed = {step for step in keys if len(keys[step]) > 1}
    assert changed == {("failed", "charge"), ("rollback-stopped", "release"), ("event-dead", "receipt")}


def test_a_queued_command_runs_under_the_key_that_the_released_version_showed(site, before, after):
    for id in ("command-queued", "chain-queued", "deadline"):
        assert {call["key"] for call in site.calls(id, "send")} == {before["show"][id]["keys"]["shipping.send"]["do"]}


def test_a_compensation_gets_the_key_and_result_of_the_released_action(site, after):
    for id in ("to-cancel", "cancel-pending", "rolling-back", "rollback-stopped"):
        action, undo = site.calls(id, "reserve")[-1], site.calls(id, "release")[-1]
        assert (action["version"], undo["version"]) == ("released", "new")
        assert (undo["action_key"], undo["result"]) == (action["key"], f"reserve of {id}")


def test_handlers_still_get_the_callers_context_and_the_correlation_id(site, after):
    calls = [call for call in site.calls() if call["run"] != "from-referring"]
    assert [call for call in calls if call["context"] != {"tenant": "acme"}] == []
    first_runs = {call["run"]: call["run"].removeprefix("after-").partition("/")[0] for call in calls}
    assert [call for call in calls if call["correlation_id"] != first_runs[call["run"]]] == []


def test_a_repeated_start_finds_the_released_run_and_another_input_conflicts(answers):
    assert answers == {
        "completed": {"status": "completed", "code": None, "output": "charge of completed"},
        "by-name": {"status": "completed", "code": None, "output": "charge of by-name"},
        "compensated": {"status": "compensated", "code": "declined"},
        "chain-done": {"status": "completed", "code": None},
        "chain-undone": {"status": "compensated", "code": "declined"},
        "signal": {"error": "Conflict"},
        "chain-queued": {"error": "Conflict"},
    }


def test_a_dead_letter_is_replayed_and_only_a_conflict_that_nobody_heard_takes_its_place(site, after):
    assert [call["version"] for call in site.calls("event-dead", "receipt")] == ["released", "new"]
    buried = {
        (envelope["type"], envelope["id"]) for letter in after["dead-letters"] for envelope in letter["envelopes"]
    }
    assert buried == {("start", "completed")}
