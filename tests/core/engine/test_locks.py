"""One run's side of locks. A state machine in tests/promises has several runs contend for them."""

import pytest

from sagaflow.core.engine.rules import Grant
from sagaflow.core.protocol.limits import MAX_LOCKS
from sagaflow.core.protocol.messages import Event
from tests.core.driver import DEADLINE, Driver, blank, broken, charge, reject, reserve

either_kind = pytest.mark.parametrize("limit", [None, 5], ids=["exclusive", "limit"])


def locked(keys=lambda order: f"order:{order.n}", **options):
    return blank().lock(keys, **options).step(reserve).step(charge)


def both():
    return locked().lock(lambda order: "shop", limit=5)


def grant(run):
    return run.apply(Grant(run.run.head.queued))


def holding(saga):
    run = Driver(saga)
    while run.state == "pending":
        grant(run)
    return run


def keys(run):
    """Those that it holds or is in line for."""
    return [lock.key for lock in run.run.head.locks or ()]


@either_kind
def test_run_is_pending_with_no_message_and_no_timer_until_it_is_granted(limit):
    run = Driver(blank(timeout=30).lock(str, limit=limit).step(reserve))
    assert (run.state, run.run.head.wake_at, run.wait(10**6), run.recover()) == ("pending", None, [], [])
    grant(run)
    run.wait(29)
    assert (run.state, run.trail) == ("running", ["do reserve"])


def test_exclusive_locks_are_asked_for_together_and_slots_only_after_them():
    run = Driver(both().lock(lambda order: ["a", "b", "a"]))
    assert (keys(run), len({lock.epoch for lock in run.run.head.locks})) == (["order:1", "a", "b"], 1)
    grant(run)
    assert (run.state, keys(run)[3:]) == ("pending", ["shop"])


@pytest.mark.parametrize("nothing", [None, []])
def test_run_with_no_key_does_not_wait(nothing):
    assert Driver(locked(lambda order: nothing)).state == "running"


@either_kind
@pytest.mark.parametrize("ending", ["completed", "compensated", "abandoned"])
def test_lock_is_held_to_the_end_and_released_at_every_ending(limit, ending):
    run = holding(locked(limit=limit))
    run.reply("done")
    if ending == "compensated":
        run.reply("failed")
    assert keys(run) == ["order:1"]
    run.act("abandon") if ending == "abandoned" else run.reply("done")
    assert (run.state, keys(run)) == (ending, [])


@either_kind
@pytest.mark.parametrize(("verb", "state"), [("cancel", "compensated"), ("abandon", "abandoned")])
def test_pending_run_that_is_ended_leaves_the_line_and_ignores_its_grant(limit, verb, state):
    run = Driver(locked(limit=limit))
    late = Grant(run.run.head.queued)
    run.act(verb)
    run.apply(late)
    assert (run.state, keys(run), run.trail) == (state, [], [])


def test_stopped_run_keeps_its_exclusive_locks_and_queues_again_for_its_slots():
    run = Driver(both())
    grant(run)
    old = Grant(run.run.head.queued)
    run.apply(old)
    run.wait(DEADLINE)
    assert (run.state, keys(run)) == ("stopped: deadline", ["order:1"])
    run.act("retry")
    run.apply(old)
    assert (run.wait(10 * DEADLINE), run.state) == ([], "pending")
    grant(run)
    run.wait(DEADLINE - 1)
    assert (run.state, run.trail) == ("running", ["do reserve", "do reserve"])


@pytest.mark.parametrize("how", ["cancel", "late failure"])
def test_rollback_does_not_wait_for_a_slot(how):
    run = holding(both())
    run.reply("done")
    run.wait(DEADLINE)
    run.act("retry")
    if how == "cancel":
        run.act("cancel")
    run.reply("failed")
    assert (run.trail[-1], keys(run)) == ("undo reserve", ["order:1"])


@either_kind
def test_run_that_waits_too_long_rolls_back_through_a_leading_on_rollback(limit):
    run = Driver(blank().lock(str, limit=limit, timeout=30).on_rollback(reject).step(reserve))
    run.wait(30)
    assert (run.trail, run.report.failure.code, keys(run)) == (["undo reject"], "lock_timeout", [])


def test_grant_beats_a_time_out_whose_marker_is_still_on_its_way():
    run = Driver(locked(timeout=30))
    [marker] = run.wait(30, markers=False)
    grant(run)
    run.apply(marker)
    assert (run.state, run.report.failure) == ("running", None)


def test_time_out_does_not_roll_back_a_run_that_has_begun():
    run = holding(locked(limit=5, timeout=30))
    run.reply("errored")
    run.act("retry")
    run.wait(100)
    assert run.state == "pending"


@either_kind
def test_command_that_follows_a_grant_is_sent_again_after_a_crash(limit):
    run = Driver(locked(limit=limit))
    again = Grant(run.run.head.queued)
    owed = run.apply(again)
    assert (run.apply(again), run.wait(10)) == ([], owed)


@pytest.mark.parametrize("key", [7, "", "a\n", "x" * 201, [str(n) for n in range(MAX_LOCKS + 1)]], ids=range(5))
def test_bad_key_stops_the_run_with_no_lock(key):
    run = Driver(locked(lambda order: key))
    assert (run.state, keys(run), run.trail) == ("stopped: definition_error", [], [])


def test_run_whose_key_function_is_fixed_waits_no_longer_than_any_other():
    run = Driver(locked(broken, timeout=30))
    run.load(locked(timeout=30))
    run.act("retry")
    run.wait(30)
    assert run.state == "compensated"


def test_two_rules_for_one_key_give_the_stricter_limit_and_time_out():
    run = Driver(locked(str, limit=2, timeout=30).lock(str, limit=5))
    assert [(lock.limit, lock.timeout) for lock in run.run.head.locks] == [(2, 30)]


@pytest.mark.parametrize(
    ("step", "event"), [({"build": broken}, "RunStopped"), ({"when": lambda run: False}, "RunCompleted")]
)
def test_ending_that_a_grant_brings_about_is_announced_again_in_case_the_orchestrator_died(step, event):
    run = Driver(blank().lock(str).step(reserve, step.get("build"), when=step.get("when")))
    grant(run)
    run.recover()
    first, second = run.all_sent(Event)
    assert (first.name, second.name, second.id, run.run.head.wake_at) == (event, event, first.id, None)
