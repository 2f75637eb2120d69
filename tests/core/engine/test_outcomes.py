"""What each way that a step can end does to its run."""

import sys

import pytest
from msgspec.structs import replace

from sagaflow import Failure, Retry
from sagaflow.core.inbox import Verdict
from sagaflow.core.protocol.limits import MAX_PAYLOAD
from sagaflow.core.protocol.status import Direction
from tests.core.driver import (
    DEADLINE,
    RESULT,
    Driver,
    Order,
    blank,
    charge,
    email,
    key_of,
    reserve,
    ship,
    three_steps,
    with_pivot,
)

TWICE = Retry(attempts=2)


def test_steps_run_in_order_one_at_a_time():
    run = Driver(done=1)
    assert run.trail == ["do reserve", "do charge"]
    run.reply("done")
    run.reply("done")
    assert (run.state, run.steps, run.run.head.wake_at) == ("completed", ["done"] * 3, None)


def test_step_is_sent_only_what_its_builder_made():
    run = Driver(blank().step(reserve).step(charge, lambda run: Order(n=len(run[reserve].ref))), done=1)
    assert (run.command.input, run.command.result) == ({"n": 2}, None)


def test_failure_compensates_done_steps_in_reverse_one_at_a_time():
    run = Driver(done=2)
    run.work(Verdict.FAILED)
    assert (run.state, run.trail[3:]) == ("compensating", ["undo charge"])
    run.reply("done")
    run.reply("done")
    assert (run.state, run.trail[3:]) == ("compensated", ["undo charge", "undo reserve"])
    assert run.steps == ["compensated", "compensated", "failed"]
    assert run.report.failure == Failure("shop.ship", "code", "text")


def test_rollback_passes_over_a_kept_step():
    run = Driver(blank().step(reserve).step(charge, keep="a fee").step(ship), done=2)
    run.reply("failed")
    run.reply("done")
    assert (run.state, run.steps) == ("compensated", ["compensated", "done", "failed"])


def test_stop_policy_resumes_at_the_failed_step_with_earlier_results_kept():
    run = Driver(three_steps(on_failure="stop"), done=1)
    run.work(Verdict.FAILED)
    assert run.state == "stopped: failed"
    run.act("retry")
    assert run.trail == ["do reserve", "do charge", "do charge"]
    assert run.report.steps[0].result == RESULT


@pytest.mark.parametrize(("transactional", "state"), [(True, "stopped: error"), (False, "stopped: unknown")])
def test_running_out_of_attempts_stops_and_compensates_nothing(transactional, state):
    run = Driver(three_steps(retry=TWICE), done=1, transactional=transactional)
    run.work(Verdict.RAISED, Verdict.RAISED)
    assert (run.state, run.trail) == (state, ["do reserve", "do charge"])


def test_on_error_compensate_rolls_back_after_attempts_that_had_no_effect():
    run = Driver(three_steps(retry=TWICE, on_error="compensate"), done=1, transactional=True)
    run.work(Verdict.RAISED, Verdict.RAISED)
    assert run.trail[2:] == ["undo reserve"]


def test_on_error_compensate_waits_until_an_unknown_outcome_is_known():
    run = Driver(three_steps(retry=TWICE, on_error="compensate"), done=1)
    run.work(Verdict.RAISED, Verdict.RAISED)
    assert (run.state, run.trail[2:]) == ("stopped: unknown", [])
    run.act("resolve", done=True, result=RESULT)
    assert run.trail[2:] == ["undo charge"]


def test_failure_after_an_attempt_in_doubt_stops_as_unknown():
    run = Driver(done=1)
    run.work(Verdict.RAISED, Verdict.FAILED)
    assert (run.state, run.steps) == ("stopped: unknown", ["done", "unknown", "not_started"])


@pytest.mark.parametrize(("transactional", "status"), [(True, "not_done"), (False, "unknown")])
def test_result_that_cannot_be_sent_is_not_taken_for_failure(transactional, status):
    run = Driver(done=1, transactional=transactional)
    run.work(Verdict.BAD_RESULT)
    assert (run.report.status, run.steps[:2]) == ("stopped", ["done", status])


def test_forgotten_counts_as_unknown():
    run = Driver(pruned_before=2000)
    run.work()
    assert run.state == "stopped: unknown"


def test_forgotten_step_runs_only_once_a_person_says_that_it_never_did():
    run = Driver(pruned_before=2000)
    run.work()
    run.now = 3000
    run.act("retry")
    run.work()
    assert run.state == "stopped: unknown"
    run.act("resolve", done=False)
    run.act("retry")
    run.work(Verdict.DONE)
    assert run.steps[0] == "done"


def test_failure_of_the_pivot_itself_compensates():
    run = Driver(with_pivot(), done=1)
    run.reply("failed")
    assert run.trail[2:] == ["undo reserve"]


@pytest.mark.parametrize(("outcome", "state"), [("failed", "stopped: failed"), ("errored", "stopped: error")])
@pytest.mark.parametrize(
    "saga",
    [
        with_pivot(on_error="compensate"),
        blank(on_failure="stop", on_error="compensate").step(reserve).step(email).step(ship),
    ],
)
def test_nothing_is_compensated_once_an_irreversible_step_is_done(saga, outcome, state):
    run = Driver(saga, done=2)
    run.reply(outcome)
    assert (run.state, run.trail[3:]) == (state, [])


@pytest.mark.parametrize(
    ("verdicts", "transactional", "state"),
    [
        ([Verdict.FAILED], False, "stopped: compensation_failed"),
        ([Verdict.RAISED] * 2, True, "stopped: compensation_failed"),
        ([Verdict.RAISED] * 2, False, "stopped: unknown"),
        ([Verdict.RAISED, Verdict.FAILED], False, "stopped: unknown"),
        ([], False, "stopped: deadline"),
    ],
)
def test_troubled_compensation_stops_and_retry_resumes_the_rollback(verdicts, transactional, state):
    run = Driver(three_steps(retry=TWICE, on_error="compensate"), done=2, transactional=transactional)
    run.reply("failed")
    run.work(*verdicts) if verdicts else run.wait(DEADLINE)
    assert run.state == state
    run.act("retry")
    run.work(Verdict.DONE)
    run.work(Verdict.DONE)
    assert (run.state, run.trail[3:]) == ("compensated", ["undo charge", "undo charge", "undo reserve"])
    assert run.report.failure.step == "shop.ship"


def test_compensation_has_its_own_attempts_and_deadline():
    run = Driver(blank().step(reserve, compensation_deadline=5, compensation_retry=TWICE).step(charge), done=1)
    run.reply("failed")
    assert run.command.retry == TWICE.policy
    run.wait(5)
    assert run.state == "stopped: deadline"


def test_compensation_carries_the_input_result_and_key_of_its_action():
    run = Driver()
    claim = run.inbox.receive(run.command).claim
    run.apply(run.inbox.finish(claim, Verdict.DONE).reply)
    run.reply("failed")
    assert (run.command.input, run.command.result, run.command.action_key) == ({"n": 1}, RESULT, key_of(claim))


def test_compensation_of_a_resolved_step_is_not_given_the_key_of_a_failed_round():
    run = Driver(three_steps(on_failure="stop"))
    run.work(Verdict.FAILED)
    run.act("retry")
    claim = run.inbox.receive(run.command).claim
    run.reply("forgotten")
    run.act("resolve", done=True, result=RESULT)
    run.act("cancel")
    assert run.command.action_key == key_of(claim)


@pytest.mark.parametrize("broken", [lambda run: 1 / 0, lambda run: "no order", lambda run: run[ship], sys.exit])
def test_broken_builder_stops_the_run_and_retry_works_once_it_is_fixed(broken):
    run = Driver(blank().step(reserve).step(charge, broken).step(ship), done=1)
    assert (run.state, run.report.failure.step) == ("stopped: definition_error", "shop.charge")
    run.load(three_steps())
    run.act("retry")
    assert (run.state, run.trail) == ("running", ["do reserve", "do charge"])


@pytest.mark.parametrize("result", [{"ref": 5}, None, {"ref": "x" * MAX_PAYLOAD}], ids=["wrong", "none", "huge"])
def test_result_that_does_not_fit_stops_the_run_with_the_step_done(result):
    run = Driver()
    run.reply("done", result=result)
    assert (run.state, run.steps[0]) == ("stopped: definition_error", "done")


def test_input_that_the_participant_cannot_read_is_a_definition_error():
    run = Driver(done=1)
    run.work(Verdict.BAD_INPUT)
    assert (run.state, run.steps[1]) == ("stopped: definition_error", "not_done")


def test_input_is_frozen_once_sent():
    run = Driver(blank(on_failure="stop").step(reserve, lambda run: Order(n=1)))
    run.load(blank().step(reserve, lambda run: Order(n=2)))
    run.reply("failed")
    run.act("retry")
    assert [command.input for command in run.commands] == [{"n": 1}] * 2


@pytest.mark.parametrize("outcome", ["failed", "errored", "invalid", "blocked", "unknown", "forgotten", "alive"])
def test_only_done_counts_from_an_earlier_round(outcome):
    run = Driver()
    first = run.command
    run.wait(DEADLINE)
    run.act("retry")
    run.now += 1
    before = run.run
    run.reply(outcome, to=first)
    assert run.run is before
    run.reply("done", to=first)
    assert run.steps[:2] == ["done", "sent"]


@pytest.mark.parametrize(
    "other",
    [{"uid": "old"}, {"round": 2}, {"step": "shop.ship"}, {"contract": "rogue.reserve"}, {"direction": Direction.UNDO}],
)
def test_reply_to_something_that_was_never_sent_is_ignored(other):
    run = Driver()
    before = run.run
    assert run.reply("done", to=replace(run.command, **other)) == []
    assert run.run is before


def test_repeated_reply_changes_nothing():
    run = Driver(done=1)
    before = run.run
    assert run.reply("done", to=run.commands[0]) == []
    assert run.run is before


def test_endless_retries_do_not_fill_the_history():
    run = Driver(three_steps(retry=Retry(attempts=None)))
    for attempt in range(1, 300):
        run.reply("retrying", attempts=attempt, wait=1)
    assert 20 <= sum(note.event == "retrying" for note in run.notes) <= 25
