"""Resends, deadlines and markers."""

import pytest

from sagaflow.core.engine.rules import Wake
from sagaflow.core.protocol.messages import Marker
from tests.core.driver import DEADLINE, Driver, reply_to, three_steps


def at_the_deadline(**options):
    run = Driver(three_steps(**options), done=1)
    marker = run.wait(DEADLINE, markers=False)[-1]
    assert isinstance(marker, Marker)
    return run, marker


@pytest.mark.parametrize("policy", ["compensate", "stop"])
def test_silent_step_stops_the_run_and_is_not_compensated(policy):
    run = Driver(three_steps(on_failure=policy, on_error=policy), done=1)
    run.wait(DEADLINE - 0.1)
    assert run.state == "running"
    run.wait(0.2)
    assert (run.state, run.report.failure.step) == ("stopped: deadline", "shop.charge")
    assert run.wait(10**6) == []


def test_slow_queue_gets_a_few_equal_copies_ever_further_apart():
    run = Driver(three_steps(deadline=900))
    first = run.command
    assert [second for second in range(1, 901) if run.wait(1) == [first]] == [10, 40, 130, 400]
    assert run.state == "stopped: deadline"


def test_short_deadline_still_leaves_room_for_a_resend():
    run = Driver(three_steps(deadline=3))
    assert run.wait(2) == run.commands[:1]


def test_early_wake_does_nothing():
    run = Driver()
    before = run.run
    assert run.apply(Wake()) == []
    assert run.run is before


@pytest.mark.parametrize(("outcome", "wait"), [("alive", 0), ("retrying", 500)])
def test_heartbeat_and_scheduled_retry_start_the_deadline_afresh(outcome, wait):
    run = Driver()
    run.wait(50)
    run.reply(outcome, wait=wait, attempts=1)
    assert run.wait(wait + 9) == []
    run.wait(DEADLINE - 10)
    assert run.state == "running"
    run.wait(1)
    assert run.state == "stopped: deadline"


def test_heartbeat_does_not_revive_a_stopped_run():
    run = Driver()
    run.wait(DEADLINE)
    run.reply("alive")
    assert (run.state, run.run.head.wake_at) == ("stopped: deadline", None)


def test_deadline_fires_only_when_the_marker_is_back():
    run, marker = at_the_deadline()
    assert run.state == "running"
    run.apply(marker)
    assert run.state == "stopped: deadline"


@pytest.mark.parametrize("outcome", ["done", "alive", "retrying"])
def test_reply_that_was_waiting_ahead_of_the_marker_beats_the_deadline(outcome):
    run, marker = at_the_deadline()
    run.apply(reply_to(run.command, outcome), marker)
    assert run.state == "running"


def test_lost_marker_is_sent_again():
    run, _ = at_the_deadline()
    run.wait(10)
    assert run.state == "stopped: deadline"


def test_repeated_marker_does_not_stop_a_run_that_was_retried():
    run, marker = at_the_deadline()
    run.apply(marker)
    run.act("retry")
    run.apply(marker)
    assert run.state == "running"


def test_slow_marker_is_excused_only_once():
    run, marker = at_the_deadline()
    run.now += 5
    assert run.apply(marker) == [run.command]
    [marker] = run.wait(10, markers=False)
    run.now += 5
    run.apply(marker)
    assert run.state == "stopped: deadline"


def test_time_without_an_orchestrator_is_given_back():
    run = Driver()
    run.now += 10 * DEADLINE
    assert run.apply(Wake()) == run.commands[:1]
    run.wait(DEADLINE - 11)
    assert run.state == "running"
    run.wait(1)
    assert run.state == "stopped: deadline"


def test_timer_sends_what_a_dead_orchestrator_owed():
    run = Driver(done=1)
    owed = run.command
    assert (run.apply(reply_to(run.commands[0], "done")), run.recover()) == ([], [owed])


def test_settle_of_an_abandoned_run_has_no_timer_and_so_is_stored_with_the_change():
    run = Driver()
    run.act("abandon")
    settle, event = run.recover()
    assert (settle.settle, event.name, run.run.head.wake_at) == (True, "RunAbandoned", None)


@pytest.mark.parametrize(
    ("outcome", "status", "then"),
    [("done", "done", "do ship"), ("failed", "failed", "undo reserve"), ("errored", "not_done", "do charge")],
)
def test_late_reply_is_recorded_and_retry_goes_on_from_it(outcome, status, then):
    run = Driver(done=1)
    run.wait(DEADLINE)
    assert run.reply(outcome) == []
    assert (run.state, run.steps[1]) == ("stopped: deadline", status)
    run.act("retry")
    assert run.trail[2:] == [then]


@pytest.mark.parametrize(
    ("outcome", "state", "then"),
    [
        ("done", "running", ["do ship"]),
        ("blocked", "running", ["do charge"]),
        ("failed", "compensating", ["undo reserve"]),
        ("unknown", "stopped: unknown", []),
    ],
)
def test_on_deadline_settle_asks_by_itself_and_goes_on_once_the_outcome_is_known(outcome, state, then):
    run = Driver(three_steps(on_deadline="settle"), done=1)
    run.wait(DEADLINE)
    assert (run.state, run.trail[2:]) == ("stopped: deadline", ["settle charge"])
    run.reply(outcome)
    assert (run.state, run.trail[3:]) == (state, then)


def test_unanswered_settle_is_repeated_at_least_every_six_hours():
    run = Driver(three_steps(on_deadline="settle"))
    run.wait(86400)
    assert [command.settle for command in run.wait(86400)] == [True] * 4
    assert run.report.stops == 1
