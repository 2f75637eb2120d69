"""An app's versions beside the runs that have not ended."""

import pytest

from sagaflow import App, Retry, Saga
from sagaflow.core.definition.versions import Live, compare
from tests.core.driver import Order, blank, charge, lines, reserve, ship, three_steps

SHAPE = three_steps().plan.shape
APP = App(sagas=[three_steps(version=n) for n in (1, 2, 3)])


def states(app, *live):
    return [(version.version, version.state, version.runs) for version in compare(app, live)]


def test_old_version_can_be_deleted_only_when_it_has_no_runs():
    assert states(APP, Live("order", 2, SHAPE, 5)) == [(1, "unused", 0), (2, "in_use", 5), (3, "current", 0)]
    assert not any(version.problems for version in compare(APP, [Live("order", 2, SHAPE, 5)]))


@pytest.mark.parametrize("order", [1, -1])
def test_changed_steps_count_only_the_runs_on_other_lists(order):
    live = [Live("order", 3, SHAPE, 5), Live("order", 3, "a", 1), Live("order", 3, "b", 2)][::order]
    assert states(APP, *live)[-1] == (3, "changed", 3)
    assert "higher version=" in compare(APP, live)[-1].problems[0]


def test_version_that_runs_need_and_the_app_lacks_is_missing():
    *_, missing = compare(APP, [Live("order", 4, SHAPE, 1)])
    assert (missing.state, missing.is_changed) == ("missing", False)
    assert "1 run cannot go on" in missing.problems[0]


def test_run_that_waits_for_its_version_has_no_steps_to_differ():
    assert states(APP, Live("order", 3, "", 2))[-1] == (3, "current", 2)


def test_sagas_of_other_apps_are_left_out():
    assert states(APP, Live("refund", 1, "a", 1)) == states(APP)


def test_old_version_that_a_parent_names_is_in_use():
    old, new = (Saga("pay", Order, version=n).step(charge) for n in (1, 2))
    assert states(App(sagas=[blank().step(old), new]))[1:] == [(1, "in_use", 0), (2, "current", 0)]


@pytest.mark.parametrize(
    "other",
    [
        blank().step(reserve).step(charge),
        blank().step(reserve).step(ship).step(charge),
        blank().step(reserve).step(charge).step(ship.named("post")),
        blank().step(reserve).step(charge).each(ship, lines(1)),
        blank().step(reserve).step(charge, parallel="g").step(ship, parallel="g"),
    ],
)
def test_shape_changes_with_the_steps(other):
    assert other.plan.shape != SHAPE


def test_shape_does_not_change_with_patience_or_policies():
    assert three_steps(deadline=5, retry=Retry(2), on_failure="stop", timeout=9).plan.shape == SHAPE
