"""Child sagas: two runs, and the messages between them passed by hand."""

from sagaflow import Saga
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.messages import ChildCommand, ChildReport
from tests.core.driver import DEADLINE, RESULT, Driver, Order, Receipt, blank, charge, lines, reserve, ship


def paying(**options):
    return Saga("pay", Order, Receipt, deadline=DEADLINE, **options).returns(lambda run: run[charge])


pay = paying().step(charge)


def orders(parent):
    return parent.all_sent(ChildCommand)


def news(child):
    return child.all_sent(ChildReport)[-1]


def born(command, saga=pay):
    child = Driver(saga, start=False)
    child.uid = "uid2"
    child.apply(command)
    return child


def family(saga=pay, **options):
    parent = Driver(blank().step(reserve).step(saga, **options).step(ship), done=1)
    return parent, born(orders(parent)[-1], saga)


def exchange(parent, child):
    child.apply(orders(parent)[-1])
    parent.apply(news(child))


def stopped_family():
    parent, child = family()
    child.reply("errored")
    parent.apply(news(child))
    return parent, child


def test_output_of_a_child_is_its_result_in_the_parent():
    parent, child = family()
    child.reply("done")
    parent.apply(news(child))
    assert (parent.trail[1:], parent.view[pay], child.command.correlation_id) == (["do ship"], Receipt(ref="r1"), "o1")


def test_child_that_rolls_back_is_a_failed_step_and_stays_findable():
    parent, child = family()
    child.reply("failed", code="card")
    parent.apply(news(child))
    assert (parent.trail[1:], parent.report.failure.code) == (["undo reserve"], "card")
    assert Transition(None, parent.run, 0).child_of(parent.run.calls["pay", "do"]) == child.run.origin.id


def test_retry_after_a_child_has_rolled_back_starts_a_new_child_and_ignores_the_old():
    parent, child = family(on_failure="stop")
    child.reply("failed")
    parent.apply(news(child))
    parent.act("retry")
    parent.apply(news(child))
    assert (parent.state, len({command.id for command in orders(parent)})) == ("running", 2)


def test_completed_child_is_undone_with_its_parent_in_its_place():
    parent, child = family()
    child.reply("done")
    completed = news(child)
    parent.apply(completed)
    parent.reply("failed")
    child.apply(orders(parent)[-1])
    parent.apply(completed)
    assert (child.trail, parent.trail[2:]) == (["do charge", "undo charge"], [])
    child.reply("done")
    parent.apply(news(child))
    assert (child.state, parent.trail[2:]) == ("compensated", ["undo reserve"])


def test_kept_child_is_not_undone():
    parent, child = family(keep="a fee")
    child.reply("done")
    parent.apply(news(child))
    parent.reply("failed")
    assert (len(orders(parent)), parent.trail[2:]) == (1, ["undo reserve"])


def test_pivot_of_a_child_counts_as_the_parents():
    parent, child = family(paying().pivot(charge))
    parent.act("cancel")
    child.apply(orders(parent)[-1])
    child.reply("done")
    parent.apply(news(child))
    parent.reply("failed")
    assert (child.state, parent.state, parent.report.cancel) == ("completed", "stopped: failed", "refused")


def test_parent_has_no_deadline_of_its_own_for_a_child_but_shows_the_childs():
    parent, child = family()
    parent.wait(100 * DEADLINE)
    assert parent.state == "running"
    child.wait(DEADLINE)
    parent.apply(news(child))
    assert (parent.state, parent.report.failure.step) == ("stopped: deadline", "pay")
    assert child.run.origin.id in parent.report.failure.message


def test_parent_goes_on_by_itself_when_its_child_does():
    parent, child = stopped_family()
    child.act("retry")
    parent.apply(news(child))
    assert parent.state == "running"


def test_retry_of_the_parent_retries_the_child_once():
    parent, child = stopped_family()
    parent.act("retry")
    child.apply(orders(parent)[-1])
    child.reply("errored")
    exchange(parent, child)
    assert (child.trail, parent.state) == (["do charge", "do charge"], "stopped: error")


def test_copy_of_the_stop_that_a_retry_has_answered_does_not_stop_the_parent_again():
    parent, child = stopped_family()
    parent.act("retry")
    parent.apply(news(child))
    assert parent.state == "running"


def test_report_of_a_stop_that_arrives_after_the_child_has_moved_on_is_ignored():
    parent, child = family()
    child.reply("errored")
    stale = news(child)
    child.act("retry")
    parent.apply(news(child), stale)
    assert parent.state == "running"


def test_retry_for_a_sibling_does_not_retry_a_stop_of_the_child_that_nobody_has_seen():
    parent = Driver(blank().step(reserve, parallel="g").step(pay, parallel="g"))
    child = born(orders(parent)[-1])
    parent.reply("errored")
    parent.act("retry")
    child.reply("unknown")
    exchange(parent, child)
    assert (child.trail, parent.state) == (["do charge"], "stopped: unknown")


def test_parent_names_a_child_that_is_still_stopped():
    parent = Driver(blank().each(pay, lines(2)))
    first, second = map(born, orders(parent))
    first.reply("errored")
    second.reply("unknown")
    parent.apply(news(first), news(second))
    first.act("retry")
    parent.apply(news(first))
    assert (parent.state, parent.report.failure.step, parent.events) == ("stopped: unknown", "pay[1]", ["RunStopped"])


def test_asking_after_a_stopped_child_adds_nothing_to_the_journal():
    parent, child = family(Saga("middle", Order).step(pay))
    grandchild = born(orders(child)[-1])
    grandchild.reply("errored")
    child.apply(news(grandchild))
    parent.apply(news(child))
    entries = len(parent.entries)
    child.wait(10**5)
    exchange(parent, child)
    assert (parent.state, len(parent.entries)) == ("stopped: error", entries)


def test_resolve_on_the_parent_points_to_the_child():
    parent, child = stopped_family()
    assert child.run.origin.id in parent.act("resolve", done=False).message


def test_cancel_rolls_the_child_back_before_the_parent():
    parent, child = family()
    parent.act("cancel")
    child.apply(orders(parent)[-1])
    child.reply("done")
    assert (child.trail[1:], parent.trail[1:]) == (["settle charge", "undo charge"], [])
    child.reply("done")
    parent.apply(news(child))
    assert (parent.trail[1:], parent.steps[1]) == (["undo reserve"], "not_done")


def test_cancel_that_overtakes_the_start_of_a_child_keeps_it_from_running():
    parent, _ = family()
    parent.act("cancel")
    start, settle = orders(parent)
    child = born(settle)
    child.apply(start)
    assert (child.state, child.trail) == ("compensated", [])


def test_child_in_doubt_holds_the_parents_rollback():
    parent, child = family()
    child.reply("unknown")
    parent.act("cancel")
    exchange(parent, child)
    assert (parent.state, parent.trail[1:]) == ("stopped: unknown", [])
    child.act("resolve", done=False)
    parent.apply(news(child))
    assert parent.trail[1:] == ["undo reserve"]


def test_failed_compensation_in_a_child_stops_the_parent_whose_retry_resumes_it():
    parent, child = family()
    child.reply("done")
    parent.apply(news(child))
    parent.reply("failed")
    child.apply(orders(parent)[-1])
    child.reply("failed")
    parent.apply(news(child))
    assert parent.state == "stopped: compensation_failed"
    parent.act("retry")
    exchange(parent, child)
    assert (parent.state, child.trail[1:]) == ("compensating", ["undo charge", "undo charge"])


def test_abandoned_child_is_unknown_until_a_person_says():
    parent, child = family()
    child.act("abandon")
    parent.apply(news(child))
    assert parent.state == "stopped: unknown"
    parent.act("resolve", done=True, result=RESULT)
    parent.act("retry")
    assert parent.trail[1:] == ["do ship"]


def test_abandoned_parent_lists_its_child_among_the_effects_that_may_stand():
    parent, _ = family()
    parent.act("abandon")
    assert parent.notes[-1].text.endswith("that may stand: pay")


def test_command_and_report_are_sent_again_and_make_no_second_run():
    parent, child = family()
    child.reply("done")
    owed = news(child)
    [again] = parent.recover()
    assert (child.apply(again), child.recover()[-1], child.trail) == ([owed], owed, ["do charge"])


def test_child_runs_the_version_that_its_parent_names_and_waits_for_it():
    parent, _ = family()
    child = born(orders(parent)[-1], paying(version=2).step(ship))
    assert child.state == "pending"
    child.load(pay)
    child.wait(1)
    assert child.trail == ["do charge"]
