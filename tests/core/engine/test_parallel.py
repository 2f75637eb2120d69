"""Parallel groups and fan-outs."""

from itertools import repeat

import pytest

from tests.core.driver import (
    DEADLINE,
    Driver,
    Order,
    Receipt,
    approval,
    blank,
    broken,
    charge,
    email,
    lines,
    reply_to,
    reserve,
    ship,
)


def pair(build=None, **options):
    return blank(**options).step(reserve, parallel="g").step(charge, build, parallel="g").step(ship)


def fan(count=4, **options):
    return blank().each(reserve, lines(count), concurrency=2, **options).step(ship)


def test_group_is_sent_together_and_the_next_step_waits_for_all_of_it():
    run = Driver(pair())
    run.answer("charge")
    assert run.trail == ["do reserve", "do charge"]
    run.answer("reserve")
    assert run.trail[2:] == ["do ship"]


def test_neighbouring_groups_with_other_labels_run_in_turn():
    assert Driver(blank().step(reserve, parallel="a").step(charge, parallel="b")).trail == ["do reserve"]


def test_group_is_compensated_in_reverse_one_at_a_time():
    run = Driver(pair())
    run.answer("charge")
    run.answer("reserve")
    run.reply("failed")
    assert run.trail[3:] == ["undo charge"]
    run.reply("done")
    assert run.trail[4:] == ["undo reserve"]


@pytest.mark.parametrize(
    ("sibling", "state", "then"),
    [
        ("done", "compensating", ["undo charge"]),
        ("blocked", "compensated", []),
        ("failed", "compensated", []),
        ("unknown", "stopped: unknown", []),
    ],
)
def test_failure_settles_the_siblings_and_compensates_only_those_that_are_done(sibling, state, then):
    run = Driver(pair())
    run.answer("reserve", "failed")
    assert (run.state, run.trail[2:]) == ("running", ["settle charge"])
    run.answer("charge", sibling)
    assert (run.state, run.trail[3:]) == (state, then)


def test_rollback_goes_on_by_itself_once_the_sibling_in_doubt_is_resolved():
    run = Driver(pair())
    run.answer("reserve", "failed")
    run.answer("charge", "unknown")
    run.act("resolve", done=False)
    assert (run.state, run.report.failure.step) == ("compensated", "shop.reserve")


def test_silent_sibling_holds_the_rollback_until_it_answers():
    run = Driver(pair())
    run.answer("reserve", "failed")
    run.wait(DEADLINE)
    assert (run.state, run.trail[3:]) == ("stopped: deadline", [])
    run.answer("charge")
    assert run.trail[3:] == ["undo charge"]


def test_retry_sends_only_the_sibling_that_is_not_done():
    run = Driver(pair(on_failure="stop"))
    run.answer("reserve", "failed")
    run.answer("charge")
    assert run.state == "stopped: failed"
    run.act("retry")
    assert run.trail[2:] == ["do reserve"]


def test_resolve_must_say_which_of_two_steps_in_doubt():
    run = Driver(pair())
    run.answer("reserve", "unknown")
    run.answer("charge", "unknown")
    assert "Say which one" in run.act("resolve", done=False).message
    run.act("resolve", done=False, step="shop.charge")
    assert run.steps[:2] == ["unknown", "not_done"]


def test_each_sibling_has_its_own_deadline():
    run = Driver(blank().step(reserve, parallel="g").step(charge, parallel="g", deadline=5))
    run.wait(5)
    assert (run.state, run.report.failure.step) == ("stopped: deadline", "shop.charge")


def test_cancel_is_refused_if_an_irreversible_sibling_proves_done_and_the_blocked_one_runs_after_all():
    run = Driver(blank(on_failure="stop").step(reserve, parallel="g").step(email, parallel="g"))
    run.act("cancel")
    run.answer("reserve", "blocked")
    run.answer("email")
    assert (run.report.cancel, run.trail[2:]) == ("refused", ["settle reserve", "settle email", "do reserve"])


def test_failure_that_an_irreversible_sibling_overtakes_stops_the_run_and_refuses_no_cancel():
    saga = blank(on_failure="stop").step(reserve, parallel="g", on_failure="compensate").step(email, parallel="g")
    run = Driver(saga)
    run.answer("reserve", "failed")
    run.answer("email")
    assert (run.state, run.report.cancel) == ("stopped: failed", None)


def test_builder_that_raises_stops_the_group_before_any_of_it_is_sent():
    run = Driver(pair(broken))
    assert (run.state, run.report.failure.step, run.trail) == ("stopped: definition_error", "shop.charge", [])
    run.load(pair())
    run.act("retry")
    assert run.trail == ["do reserve", "do charge"]


def test_early_rejection_keeps_the_rest_of_its_group_from_being_sent():
    saga = blank().step(reserve).wait(approval, require=lambda a: a.ok, parallel="g").step(charge, parallel="g")
    run = Driver(saga)
    run.signal(ok=False)
    run.reply("done")
    assert run.trail == ["do reserve", "undo reserve"]


def test_every_step_of_a_group_is_sent_again_after_a_crash_or_a_loss():
    run = Driver(pair())
    owed = run.commands
    assert (len(owed), run.recover()) == (2, owed)


def test_lost_items_are_sent_again_once_a_copy_of_the_last_is_answered():
    run = Driver(fan())
    first, last = run.commands
    assert run.recover() == [last]
    run.reply("done", last)
    assert first in run.wait(10)


def test_fan_out_keeps_to_its_concurrency_and_gives_results_in_the_order_of_the_items():
    run = Driver(fan(3))
    assert [command.input for command in run.commands] == [{"n": 0}, {"n": 1}]
    for index in (1, 2, 0):
        assert "do ship" not in run.trail
        run.answer(f"reserve[{index}]", result={"ref": str(index)})
    assert (run.trail[-1], run.view.all(reserve)) == ("do ship", [Receipt(ref=ref) for ref in "012"])


def test_empty_fan_out_is_skipped():
    run = Driver(fan(0))
    assert (run.trail, run.steps[0], run.view.all(reserve)) == (["do ship"], "skipped", [])


def test_failed_item_sends_nothing_new_and_the_done_ones_are_undone_in_reverse():
    run = Driver(fan(5))
    run.answer("reserve[0]")
    run.answer("reserve[1]", "failed")
    for _ in range(3):
        run.reply("done")
    assert run.trail[3:] == ["settle reserve[2]", "undo reserve[2]", "undo reserve[0]"]
    assert (run.state, run.command.input) == ("compensated", {"n": 0})


def test_failure_and_success_in_one_batch_send_no_further_item():
    run = Driver(fan())
    run.apply(reply_to(run.commands[0], "failed"), reply_to(run.commands[1], "done"))
    assert "do reserve[2]" not in run.trail


def test_fan_out_that_continues_leaves_failed_items_out_of_the_results():
    run = Driver(fan(3, on_failure="continue"))
    for index, outcome in enumerate(["done", "failed", "done"]):
        run.answer(f"reserve[{index}]", outcome)
    assert (run.trail[-1], len(run.view.all(reserve))) == ("do ship", 2)


def test_silent_item_stops_the_fan_out_and_retry_goes_on_with_it():
    run = Driver(fan())
    run.wait(DEADLINE)
    run.answer("reserve[1]")
    assert (run.state, len(run.trail)) == ("stopped: deadline", 2)
    run.act("retry")
    assert run.trail[2:] == ["do reserve[0]", "do reserve[2]"]


def test_cancel_settles_the_items_in_flight_and_sends_no_others():
    run = Driver(fan())
    run.act("cancel")
    run.answer("reserve[0]")
    run.answer("reserve[1]", "blocked")
    assert run.trail[2:] == ["settle reserve[0]", "settle reserve[1]", "undo reserve[0]"]


def test_bad_result_is_blamed_on_its_own_item():
    run = Driver(fan(on_failure="continue"))
    run.wait(DEADLINE)
    run.answer("reserve[0]")
    run.answer("reserve[1]", result={"ref": 1})
    run.act("retry")
    assert (run.state, run.report.failure.step) == ("stopped: definition_error", "shop.reserve[1]")


@pytest.mark.parametrize(
    ("items", "problem"),
    [(Order(), "needs a list"), ("ab", "needs a list"), (None, "iterable"), ([3], "fit"), (repeat(Order()), "10,000")],
)
def test_items_that_are_not_a_list_of_inputs_stop_the_run(items, problem):
    run = Driver(blank().each(reserve, lambda run: items))
    assert (run.state, run.trail) == ("stopped: definition_error", [])
    assert problem in run.report.failure.message


def test_reading_a_fan_out_as_one_result_or_one_result_as_a_fan_out_is_an_error():
    view = Driver(fan(1), done=2).view
    for read in (view.__getitem__, view.get):
        with pytest.raises(KeyError, match=r"run\.all"):
            read(reserve)
    with pytest.raises(KeyError, match=r"run\[step\]"):
        view.all(ship)
