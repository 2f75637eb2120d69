"""Waits for signals, and sleeps."""

from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from sagaflow import Signal
from sagaflow.core.engine.rules import Wake
from tests.core.driver import DEADLINE, Approval, Driver, approval, blank, broken, charge, reserve

DAY = 86400


def approved(**options):
    return blank().step(reserve).wait(approval, **{"require": lambda a: a.ok, **options}).step(charge)


def sleepy(until=DAY, **options):
    return blank().step(reserve).sleep(until, **options).step(charge)


def test_waiting_run_has_no_message_and_no_timer_until_the_signal_comes():
    run = Driver(approved(), done=1)
    assert (run.wait(DAY), run.recover(), run.run.head.wake_at, run.steps[1]) == ([], [], None, "waiting")
    run.signal()
    assert (run.trail[1:], run.view[approval]) == (["do charge"], Approval(ok=True))


def test_signal_may_have_no_value():
    run = Driver(blank().wait(Signal("approval")))
    run.signal(result=None)
    assert run.state == "completed"


@pytest.mark.parametrize(("first", "then"), [(True, "do charge"), (False, "undo reserve")])
@pytest.mark.parametrize("early", [True, False])
def test_early_signal_is_kept_and_the_first_wins(first, then, early):
    run = Driver(approved(), done=not early)
    assert [run.signal(ok).error for ok in (first, not first, first)] == [None, "refused", None]
    run.answer("reserve")
    assert run.trail[1:] == [then]


def test_rejection_and_time_out_are_definite_failures():
    rejected, late = (Driver(approved(timeout=DAY), done=1) for _ in range(2))
    rejected.signal(ok=False)
    late.wait(DAY - 1)
    assert late.state == "running"
    late.wait(1)
    assert [(run.state, run.report.failure.code) for run in (rejected, late)] == [
        ("compensating", "rejected"),
        ("compensating", "timeout"),
    ]


def test_run_may_continue_without_its_signal():
    run = Driver(approved(timeout=5, on_failure="continue"), done=1)
    run.wait(5)
    assert (run.trail[1:], run.view.get(approval), run.signal().error) == (["do charge"], None, "refused")


@pytest.mark.parametrize("how", ["rejection", "time-out"])
def test_retry_waits_afresh_for_another_signal(how):
    run = Driver(approved(timeout=5, on_failure="stop"), done=1)
    run.signal(ok=False) if how == "rejection" else run.wait(5)
    assert run.state == "stopped: failed"
    run.act("retry")
    run.wait(4)
    run.signal()
    assert run.trail[1:] == ["do charge"]


def test_signal_that_was_queued_in_time_beats_the_time_out():
    run = Driver(approved(timeout=5), done=1)
    [marker] = run.wait(5, markers=False)
    run.signal()
    run.apply(marker)
    assert (marker.behind, run.state, run.trail[1:]) == ("requests", "running", ["do charge"])


def test_command_that_a_signal_led_to_is_sent_again_after_a_crash():
    run = Driver(approved(), done=1)
    run.signal(request="same")
    owed = run.command
    assert (run.signal(request="same").error, run.recover()) == (None, [owed])


@pytest.mark.parametrize("fields", [{"step": "other"}, {"result": {"ok": "perhaps"}}], ids=["name", "value"])
def test_bad_signal_is_refused_and_does_not_count_as_the_first(fields):
    run = Driver(approved(), done=1)
    assert run.signal(**fields).error == "invalid"
    run.signal()
    assert run.trail[1:] == ["do charge"]


@pytest.mark.parametrize("require", [None, bool])
def test_bad_signal_that_an_orchestrator_without_the_code_let_in_can_be_replaced(require):
    run = Driver(approved(require=require), done=1)
    run.load(blank(version=2).step(reserve))
    run.signal(ok="perhaps")
    run.load(approved(require=require))
    run.wait(1)
    assert run.state == "stopped: definition_error"
    run.signal()
    run.act("retry")
    assert run.trail[1:] == ["do charge"]


def test_signal_outlives_a_bug_in_require():
    run = Driver(approved(require=broken), done=1)
    run.signal()
    assert run.state == "stopped: definition_error"
    run.load(approved())
    run.act("retry")
    assert run.trail[1:] == ["do charge"]


@pytest.mark.parametrize("saga", [approved(timeout=DAY), sleepy()], ids=["wait", "sleep"])
def test_cancel_ends_a_wait_or_a_sleep_at_once(saga):
    run = Driver(saga, done=1)
    run.act("cancel")
    run.reply("done")
    assert (run.state, run.trail[1:], run.wait(2 * DAY)) == ("compensated", ["undo reserve"], [])


def test_signal_for_a_run_that_rolls_back_is_refused():
    run = Driver(approved(), done=1)
    run.act("cancel")
    assert run.signal().error == "refused"


@pytest.mark.parametrize(
    "until",
    [DAY, timedelta(days=1), lambda run: timedelta(days=1), lambda run: datetime.fromtimestamp(1000 + DAY, UTC)],
)
def test_sleep_sends_nothing_and_has_no_deadline_until_its_time_comes(until):
    run = Driver(sleepy(until), done=1)
    assert (run.wait(DAY - 1), run.state) == ([], "running")
    run.wait(1)
    assert (run.trail[1:], run.steps[1]) == (["do charge"], "passed")


def test_sleep_until_a_time_that_has_passed_ends_at_once():
    run = Driver(sleepy(lambda run: datetime.fromtimestamp(0, UTC)), done=1)
    run.wait(0)
    assert run.trail[1:] == ["do charge"]


@pytest.mark.parametrize("value", [datetime(2030, 1, 1), None, "soon", float("nan"), float("inf")])
def test_sleep_until_what_is_no_time_stops_the_run(value):
    run = Driver(sleepy(lambda run: value), done=1)
    assert (run.state, run.report.failure.step) == ("stopped: definition_error", "sleep")


@pytest.mark.parametrize(("saga", "then"), [(approved(timeout=DAY), "undo reserve"), (sleepy(), "do charge")])
def test_wait_and_sleep_end_after_an_outage_and_a_lost_marker(saga, then):
    run = Driver(saga, done=1)
    run.now += 2 * DAY
    run.apply(Wake())
    run.wait(10)
    assert run.trail[1:] == [then]


@pytest.mark.parametrize("saga", [approved(), sleepy(5)], ids=["wait", "sleep"])
def test_rollback_passes_over_a_wait_or_a_sleep(saga):
    run = Driver(saga, done=1)
    run.signal() if "approval" in saga.stages else run.wait(5)
    run.reply("failed")
    assert run.trail[1:] == ["do charge", "undo reserve"]


def test_sleep_beside_a_step_that_stops_the_run_keeps_its_end():
    run = Driver(blank().step(reserve, parallel="g").sleep(2 * DEADLINE, parallel="g"))
    run.wait(DEADLINE + 10)
    run.act("retry")
    run.reply("done")
    run.wait(DEADLINE - 11)
    assert run.state == "running"
    run.wait(1)
    assert run.state == "completed"


def test_rejected_signal_that_is_delivered_again_after_a_retry_does_not_apply_twice():
    run = Driver(approved(on_failure="stop"), done=1)
    run.signal(ok=False, request="no")
    run.act("retry")
    run.signal(ok=False, request="no")
    assert (run.state, run.steps[1], [note.event for note in run.notes].count("signal")) == ("running", "waiting", 1)
    run.signal(ok=True)
    assert run.trail[1:] == ["do charge"]


class Decision(BaseModel):
    ok: bool
    ticket: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize("first", [True, False], ids=["accepted", "rejected"])
def test_loser_is_told_who_came_first_and_a_fresh_default_is_no_other_value(first):
    run = Driver(blank().wait(Signal("approval", Decision), require=lambda decision: decision.ok))
    run.signal(first)
    assert run.state == ("completed" if first else "compensated")
    assert run.signal(first).error is None
    for other in ({"ok": not first}, {"ok": first, "ticket": str(uuid4())}, {"ok": first, "note": "unknown here"}):
        assert 'already has signal "approval" from ann' in run.signal(result=other).message
