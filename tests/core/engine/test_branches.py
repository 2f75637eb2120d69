"""`when`, per-step `on_failure`, `on_rollback`, `returns`, endless retries and the run's time limit."""

import pytest

from sagaflow import NotFound, Retry, Saga
from sagaflow.core.inbox import Verdict
from sagaflow.core.protocol.messages import Event
from tests.core.driver import (
    DEADLINE,
    RESULT,
    Driver,
    Order,
    Receipt,
    blank,
    broken,
    charge,
    reject,
    reserve,
    ship,
    three_steps,
    with_pivot,
)


def middle(**options):
    return blank().step(reserve).step(charge, **options).step(ship)


def never(run):
    return False


# when


@pytest.mark.parametrize(("ref", "then", "status"), [("r1", "do charge", "sent"), ("r2", "do ship", "skipped")])
def test_condition_reads_earlier_results(ref, then, status):
    run = Driver(middle(when=lambda run: run[reserve].ref == ref), done=1)
    assert (run.trail[1:], run.steps[1], run.view.get(charge)) == ([then], status, None)


def test_skipped_step_is_not_built():
    assert Driver(blank().step(charge, broken, when=never)).state == "completed"


@pytest.mark.parametrize("how", ["failure", "cancel"])
def test_skipped_step_is_not_compensated(how):
    run = Driver(middle(when=never), done=1)
    run.reply("failed") if how == "failure" else (run.act("cancel"), run.reply("blocked"))
    run.reply("done")
    assert (run.state, run.steps[:2]) == ("compensated", ["compensated", "skipped"])


def test_condition_is_not_asked_again_after_a_crash_a_deadline_or_a_retry():
    answers = [True]
    run = Driver(middle(when=lambda run: answers.pop()), done=1)
    run.recover()
    run.wait(DEADLINE)
    assert run.state == "stopped: deadline"
    run.act("retry")
    assert (run.state, run.trail[1:]) == ("running", ["do charge", "do charge"])


def test_condition_that_raises_stops_the_run_until_it_is_fixed():
    run = Driver(middle(when=broken), done=1)
    assert (run.state, run.report.failure.step) == ("stopped: definition_error", "shop.charge")
    run.load(middle(when=never))
    run.act("retry")
    assert run.trail[1:] == ["do ship"]


# on_failure


def test_run_continues_past_a_failed_step_and_never_compensates_it():
    run = Driver(middle(on_failure="continue"), done=1)
    run.reply("failed")
    assert run.view.get(charge) is None
    run.reply("failed")
    assert run.trail[2:] == ["do ship", "undo reserve"]


@pytest.mark.parametrize(("outcome", "reason"), [("unknown", "unknown"), ("errored", "error"), (None, "deadline")])
def test_continue_passes_only_a_definite_failure(outcome, reason):
    run = Driver(middle(on_failure="continue"), done=1)
    run.reply(outcome) if outcome else run.wait(DEADLINE)
    assert run.state == f"stopped: {reason}"


def test_continue_does_not_pass_a_failed_compensation():
    run = Driver(middle(on_failure="continue"), done=2)
    run.reply("failed")
    run.reply("failed")
    assert run.state == "stopped: compensation_failed"


def test_cancel_wins_over_continue():
    run = Driver(middle(on_failure="continue"), done=1)
    run.act("cancel")
    run.reply("failed")
    assert run.trail[2:] == ["settle charge", "undo reserve"]


def test_step_after_a_passed_failure_is_sent_again_after_a_crash():
    run = Driver(middle(on_failure="continue"), done=1)
    failed, [owed] = run.command, run.reply("failed")
    assert run.reply("failed", to=failed) + run.recover() == [owed]


@pytest.mark.parametrize(
    ("saga", "step", "state"), [("stop", "compensate", "compensating"), ("compensate", "stop", "stopped: failed")]
)
def test_policy_of_the_step_wins_over_that_of_the_saga(saga, step, state):
    run = Driver(blank(on_failure=saga).step(reserve).step(charge, on_failure=step), done=1)
    run.reply("failed")
    assert run.state == state


# on_rollback


def guarded(**options):
    return blank().step(reserve).on_rollback(reject, lambda run: Order(n=7), **options).step(charge)


def test_on_rollback_sends_nothing_in_a_run_that_completes():
    run = Driver(guarded(), done=2)
    assert (run.state, run.trail, run.steps[1]) == ("completed", ["do reserve", "do charge"], "armed")


@pytest.mark.parametrize("how", ["failure", "cancel"])
def test_on_rollback_is_called_in_its_place_in_any_rollback(how):
    run = Driver(guarded(), done=1)
    run.reply("failed") if how == "failure" else (run.act("cancel"), run.reply("blocked"))
    assert (run.command.input, run.command.result) == ({"n": 7}, None)
    run.reply("done")
    run.reply("done")
    assert (run.state, run.trail[-2:]) == ("compensated", ["undo reject", "undo reserve"])


@pytest.mark.parametrize(("saga", "done"), [(guarded(), 0), (guarded(when=never), 1)], ids=["not reached", "skipped"])
def test_on_rollback_that_is_not_armed_is_not_called(saga, done):
    run = Driver(saga, done=done)
    run.reply("failed")
    assert "undo reject" not in run.trail


@pytest.mark.parametrize(("outcome", "reason"), [("failed", "compensation_failed"), (None, "deadline")])
def test_on_rollback_that_fails_or_is_silent_stops_the_run_and_can_be_retried(outcome, reason):
    run = Driver(guarded(), done=1)
    [owed] = run.reply("failed")
    assert run.recover() == [owed]
    run.reply(outcome) if outcome else run.wait(DEADLINE)
    assert run.state == f"stopped: {reason}"
    run.act("retry")
    assert run.trail[2:] == ["undo reject", "undo reject"]


# returns


def returning(build=lambda run: run[charge]):
    return Saga("order", Order, Receipt, deadline=DEADLINE).step(charge).returns(build)


def test_output_reaches_clients_and_subscribers_and_is_built_once():
    outputs = [Receipt(ref="r1")]
    run = Driver(returning(lambda run: outputs.pop()), done=1)
    run.recover()
    first, again = run.all_sent(Event)
    assert (run.view.output, first.data["output"], again) == (Receipt(ref="r1"), RESULT, first)


@pytest.mark.parametrize("outcome", ["failed", "unknown", None])
def test_run_that_has_not_completed_has_no_output(outcome):
    run = Driver(returning())
    run.reply(outcome) if outcome else run.wait(DEADLINE)
    with pytest.raises(NotFound, match="no output"):
        _ = run.view.output


@pytest.mark.parametrize("build", [broken, lambda run: run.input], ids=["raises", "misfit"])
@pytest.mark.parametrize(("verb", "state"), [("retry", "completed"), ("cancel", "compensating")])
def test_bad_output_stops_the_run_which_can_go_either_way(build, verb, state):
    run = Driver(returning(build), done=1)
    assert run.state == "stopped: definition_error"
    run.load(returning())
    run.act(verb)
    assert (run.state, run.trail.count("do charge")) == (state, 1)


# Retry(attempts=None)


def retrying(attempts):
    run = Driver(blank().step(charge, retry=Retry(attempts=None)), transactional=True)
    for _ in range(attempts):
        run.inbox.now = run.now
        run.work(Verdict.RAISED)
        run.wait(run.inbox.record.wake_at - run.now + 0.001)
    run.inbox.now = run.now
    return run


def test_endless_retries_outlast_the_deadline_and_do_not_fill_the_history():
    run = retrying(300)
    assert (run.state, run.now > 100 * DEADLINE, len(run.notes) < 30) == ("running", True, True)
    run.work(Verdict.DONE)
    assert (run.state, run.report.steps[0].attempts) == ("completed", 301)


def test_endless_retries_end_with_a_definite_failure():
    run = retrying(12)
    run.work(Verdict.FAILED)
    assert run.state == "compensated"


def test_endless_retries_can_be_cancelled():
    run = retrying(12)
    run.act("cancel")
    run.work()
    assert run.state == "compensated"


def test_endless_retries_do_not_excuse_a_worker_that_has_died():
    run = retrying(12)
    run.wait(DEADLINE)
    assert run.state == "stopped: deadline"


# The run's time limit


def test_run_that_ends_in_time_leaves_no_timer():
    run = Driver(three_steps(timeout=30), done=3)
    assert (run.wait(100), run.state, run.report.cancel) == ([], "completed", None)


@pytest.mark.parametrize(
    ("outcome", "state", "then"),
    [
        ("done", "compensating", ["undo charge"]),
        ("blocked", "compensating", ["undo reserve"]),
        ("unknown", "stopped: unknown", []),
    ],
)
def test_time_limit_cancels_the_run_once_it_knows_what_was_in_flight(outcome, state, then):
    run = Driver(three_steps(timeout=30), done=1)
    run.wait(30)
    assert (run.report.failure.code, run.trail[2:]) == ("timeout", ["settle charge"])
    run.reply(outcome)
    assert (run.state, run.trail[3:]) == (state, then)


def test_time_limit_never_rolls_back_past_the_pivot():
    run = Driver(with_pivot(timeout=30), done=2)
    run.wait(30)
    run.reply("done")
    assert (run.state, run.report.cancel, len(run.trail)) == ("completed", "refused", 3)


def test_time_limit_cancels_a_stopped_run():
    run = Driver(three_steps(timeout=2 * DEADLINE), done=1)
    run.wait(2 * DEADLINE)
    run.reply("blocked")
    assert (run.state, run.events) == ("compensating", ["RunStopped"])


@pytest.mark.parametrize("how", ["failure", "cancel"])
def test_time_limit_leaves_a_rollback_alone(how):
    run = Driver(three_steps(timeout=30), done=1)
    run.reply("failed") if how == "failure" else run.act("cancel")
    run.wait(40)
    assert "timed_out" not in [note.event for note in run.notes]


def test_last_reply_that_was_waiting_beats_the_time_limit_and_a_lost_marker_does_not():
    early, late = (Driver(three_steps(timeout=30), done=2) for _ in range(2))
    marker = early.wait(30, markers=False)[-1]
    early.reply("done")
    early.apply(marker)
    late.wait(30, markers=False)
    late.wait(10)
    assert (early.state, late.report.cancel) == ("completed", "requested")


def test_each_stop_and_each_ending_is_one_event_however_often_it_is_published():
    run = Driver()
    for _ in range(2):
        run.reply("errored")
        run.recover()
        run.act("retry")
    run.act("abandon")
    run.recover()
    assert run.events == ["RunStopped", "RunStopped", "RunAbandoned"]
