"""Run ids, versions, and the clients that wait."""

from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from sagaflow import Run, Saga, Step
from sagaflow.core.engine.rules import MAX_WATCHERS, Wake
from sagaflow.core.protocol.messages import Query
from tests.core.driver import RESULT, Driver, Receipt, blank, charge, key_of, reserve, ship, three_steps


class Basket(BaseModel):
    tags: set[int] = set()
    token: UUID = Field(default_factory=uuid4)


def baskets(version=1):
    fill = Step("shop.fill", Basket, Receipt)
    return Saga("order", Basket, version=version).step(fill).step(fill.named("again"))


def pending(**fields):
    run = Driver(start=False)
    run.start(version=2, **fields)
    return run


def query(run, request="q", **fields):
    return run.apply(Query(**{"saga": "order", "id": "o1", "client": "cli", "request": request, **fields}))


def test_same_id_saga_and_input_is_the_same_run():
    run = Driver()
    run.uid = "uid2"
    [answer] = run.start(client="cli")
    assert (answer.error, run.run.origin.uid, len(run.commands)) == (None, "uid1", 1)


def test_repeated_start_is_recognised_despite_generated_defaults_and_set_order():
    run = Driver(baskets(), start=False)
    run.start(input={"tags": [1, 2]})
    run.start(input={"tags": [1, 2]})
    run.start(input={"tags": [2, 1], "token": run.command.input["token"]})
    assert run.rejected == []


@pytest.mark.parametrize("other", [{"input": {"n": 2}}, {"input": "junk"}, {"input": None}, {"saga": "refund"}])
def test_same_id_with_anything_else_is_a_conflict_that_the_caller_sees(other):
    run = Driver()
    before = run.run
    [answer] = run.start(client="cli", **other)
    assert (answer.error, len(run.rejected), run.run) == ("conflict", 1, before)


@pytest.mark.parametrize(("fields", "error"), [({"input": {"n": "x"}}, "invalid"), ({"saga": "refund"}, "not_found")])
def test_start_that_cannot_make_a_run_is_rejected(fields, error):
    run = Driver(start=False)
    [answer] = run.start(client="cli", **fields)
    assert (answer.error, len(run.rejected), run.run) == (error, 1, None)


def test_reused_id_meets_neither_the_old_replies_nor_the_old_keys():
    old, new = Driver(), Driver(start=False)
    new.uid, new.inboxes = "uid2", old.inboxes
    new.start()
    new.reply("done", to=old.command)
    assert new.steps[0] == "sent"
    assert key_of(old.inbox.receive(old.command).claim) != key_of(new.inbox.receive(new.command).claim)


@pytest.mark.parametrize(("asked", "taken"), [(None, 4), (2, 4), (1, 4)])
def test_new_run_takes_the_newest_version(asked, taken):
    run = Driver(start=False)
    run.load(three_steps(version=2), three_steps(version=4))
    run.start(version=asked)
    assert (run.state, run.report.version) == ("running", taken)


@pytest.mark.parametrize(("asked", "taken"), [(1, 2), (2, 2), (3, None), (None, None)])
def test_input_that_the_newest_version_refuses_goes_to_an_older_one_but_not_older_than_the_callers(asked, taken):
    run = Driver(start=False)
    newest = Saga("order", Receipt, version=3).step(Step("shop.file", Receipt))
    run.load(three_steps(), three_steps(version=2), newest)
    run.start(version=asked)
    assert (run.run and run.report.version, len(run.rejected)) == (taken, taken is None)


def test_run_finishes_on_the_steps_and_policies_that_it_started_with():
    run = Driver()
    run.load(blank(on_failure="stop").step(reserve).step(ship).step(charge))
    run.reply("done")
    run.reply("failed")
    assert run.trail == ["do reserve", "do charge", "undo reserve"]


def test_start_for_a_newer_version_is_pending_until_that_version_is_deployed():
    run = pending()
    assert (run.apply(Wake()), run.state) == ([], "pending")
    run.load(three_steps(version=2))
    run.wait(1)
    assert (run.state, run.trail) == ("running", ["do reserve"])


def test_pending_run_has_its_defaults_filled_in_once():
    run = pending(input={})
    run.load(baskets(version=2))
    run.wait(1)
    run.reply("done")
    run.start(input={})
    assert (run.commands[0].input, run.rejected) == (run.commands[1].input, [])


def test_pending_run_whose_input_proves_invalid_stops():
    run = pending(input={"n": "x"})
    run.load(three_steps(version=2))
    run.wait(1)
    assert (run.trail, run.state) == ([], "stopped: definition_error")


def test_repeated_marker_does_not_strand_a_run_that_waits_for_its_version():
    run = pending()
    run.load(three_steps(version=2))
    [marker] = run.wait(1, markers=False)
    run.load(three_steps())
    run.apply(marker, marker)
    run.load(three_steps(version=2))
    run.wait(1)
    assert run.trail == ["do reserve"]


@pytest.mark.parametrize(("verb", "state"), [("cancel", "compensated"), ("abandon", "abandoned")])
def test_pending_run_can_be_ended(verb, state):
    run = pending()
    run.act(verb)
    run.load(three_steps(version=2))
    assert (run.wait(10), run.state) == ([], state)


@pytest.mark.parametrize("other", [three_steps(version=2), blank().step(reserve)], ids=["version", "step"])
def test_process_that_lacks_the_code_records_the_reply_and_defers_the_rest(other):
    run = Driver()
    run.load(other)
    run.reply("done")
    assert (run.wait(100), run.state, run.steps[0]) == ([], "running", "done")
    run.load(three_steps())
    run.wait(1)
    assert run.trail == ["do reserve", "do charge"]


def test_rollback_needs_no_code():
    run = Driver(done=1)
    run.load(three_steps(version=2))
    run.reply("failed")
    run.reply("done")
    assert run.state == "compensated"


def test_process_that_lacks_the_code_does_not_accept_an_unchecked_result():
    run = Driver()
    run.reply("unknown")
    run.load(three_steps(version=2))
    assert "Deploy that version" in run.act("resolve", done=True, result=RESULT).message


@pytest.mark.parametrize(("outcome", "status"), [("failed", "compensated"), ("unknown", "stopped")])
def test_starter_hears_that_the_run_is_recorded_and_then_that_it_is_at_rest(outcome, status):
    run = Driver(start=False)
    assert run.start(client="cli")[0].run is None
    answer, event = run.reply(outcome)
    assert (answer.run.status, event.name) == (status, f"Run{status.title()}")
    assert (run.recover(), run.start(client="cli")[0].run) == ([event], answer.run)


def test_waiting_for_a_run_that_has_ended_is_answered_at_once_with_typed_results():
    saga = three_steps()
    [answer] = query(Driver(saga, done=3), wait=True)
    assert Run(answer.run, saga.input, saga.result)[charge] == Receipt(ref="r1")


def test_only_the_latest_waiters_are_kept():
    run = Driver()
    for request in range(100):
        query(run, str(request), wait=True)
    *answers, _ = run.reply("failed")
    assert [answer.request for answer in answers] == [str(n) for n in range(100 - MAX_WATCHERS, 100)]


def test_query_for_an_unknown_run_says_so():
    [answer] = query(Driver(start=False))
    assert answer.error == "not_found"
