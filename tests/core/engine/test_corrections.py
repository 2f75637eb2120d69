"""A retry with a corrected input."""

import pytest
from pydantic import BaseModel, SecretStr

from sagaflow import Retry, Saga, Step
from sagaflow.core.inbox import Verdict
from sagaflow.core.protocol.secrets import MASK
from tests.core.driver import DEADLINE, Driver, approval, blank, charge, key_of, lines, reserve, ship, three_steps

FIXED = {"n": 7}


def stopped_at_charge(*verdicts, **options):
    run = Driver(
        three_steps(on_failure="stop", on_error="stop", retry=Retry(attempts=len(verdicts))), done=1, **options
    )
    run.work(*verdicts)
    assert run.state.startswith("stopped")
    return run


@pytest.mark.parametrize("verdict", [Verdict.FAILED, Verdict.TRY_AGAIN, Verdict.BAD_INPUT])
def test_step_gets_the_input_under_a_new_key_and_so_does_its_compensation(verdict):
    run = stopped_at_charge(verdict)
    first, old_key = run.command, run.run.call.key
    assert run.act("retry", input=FIXED).error is None
    claim = run.inbox.receive(run.command).claim
    assert (claim.command.input, key_of(claim) != old_key) == (FIXED, True)
    assert run.inbox.receive(first).claim is None
    run.apply(run.inbox.finish(claim, Verdict.DONE).reply)
    assert (run.command.step, run.command.input) == ("shop.ship", {"n": 1})
    run.reply("failed")
    run.act("cancel")
    assert (run.trail[-1], run.command.input, run.command.action_key) == ("undo charge", FIXED, key_of(claim))


def test_each_input_is_kept_and_a_repeated_request_corrects_once():
    run = stopped_at_charge(Verdict.FAILED)
    for n in (2, 3):
        run.act("retry", input={"n": n}, request=f"fix{n}")
        run.work(Verdict.FAILED)
        run.act("retry", input={"n": n}, request=f"fix{n}")
    assert (run.state, run.run.replaced_inputs()) == ("stopped: failed", {"shop.charge": [{"n": 1}, {"n": 2}]})
    assert [(note.step, note.by) for note in run.notes if note.event == "corrected"] == [("shop.charge", "ann")] * 2


def test_one_item_is_corrected_and_the_others_are_retried_as_they_are():
    run = Driver(blank(on_failure="stop").each(reserve, lines(3)))
    for index, outcome in enumerate(("failed", "done", "failed")):
        run.answer(f"reserve[{index}]", outcome)
    assert 'as in "shop.reserve[0]"' in run.act("retry", input=FIXED).message
    assert run.act("retry", input=FIXED, step="shop.reserve[1]").error == "refused"
    run.act("retry", input=FIXED, step="shop.reserve[2]")
    assert [(one.step, one.input) for one in run.commands[3:]] == [
        ("shop.reserve[0]", {"n": 0}),
        ("shop.reserve[2]", FIXED),
    ]


def silent():
    run = Driver(done=1)
    run.wait(DEADLINE + 1)
    return run


def after(run, verb, **fields):
    run.act(verb, **fields)
    return run


def replied(run, *outcomes, **fields):
    for outcome in outcomes:
        run.reply(outcome, **fields)
    return run


def waited(run):
    run.wait(10)
    return run


REFUSALS = {
    "silent": (silent, "Settle it first"),
    "unknown": (lambda: stopped_at_charge(Verdict.RAISED), "may have had its effect"),
    "resolved": (lambda: after(stopped_at_charge(Verdict.RAISED), "resolve", done=False), "may have had its effect"),
    "kept, in doubt": (
        lambda: replied(Driver(blank(on_failure="stop").step(charge, keep="it is free")), "failed", doubt=True),
        "may have had its effect",
    ),
    "done late": (lambda: replied(silent(), "done"), "has not stopped at a step"),
    "failed late": (lambda: replied(silent(), "failed"), "rolls back"),
    "compensation": (lambda: replied(Driver(done=1), "failed", "errored"), "rolls back"),
    "wait": (lambda: waited(Driver(blank(on_failure="stop").wait(approval, timeout=5).step(ship))), "has not stopped"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_step_that_is_not_known_to_be_still_to_do_is_refused(case):
    make, says = REFUSALS[case]
    before = (run := make()).run
    answer = run.act("retry", input=FIXED)
    assert (answer.error, says in answer.message, run.state[:7]) == ("refused", True, "stopped")
    assert run.run is before


def test_step_that_a_settle_has_blocked_can_be_corrected():
    run = replied(after(silent(), "settle"), "blocked")
    run.act("retry", input=FIXED)
    assert (run.command.input, run.command.settle, run.command.failed_round) == (FIXED, False, 1)


def test_input_that_does_not_fit_changes_nothing():
    before = (run := stopped_at_charge(Verdict.FAILED)).run
    assert (run.act("retry", input={"n": "many"}).error, run.run is before) == ("invalid", True)


class Card(BaseModel):
    number: SecretStr


def test_mask_of_a_secret_is_not_taken_for_its_value():
    run = Driver(Saga("order", Card, on_failure="stop").step(Step("shop.pay", Card)), start=False)
    run.start(input={"number": "4242"})
    run.reply("failed")
    assert "Give the real value" in run.act("retry", input={"number": MASK}).message
    assert run.act("retry", input={"number": "4343"}).error is None
