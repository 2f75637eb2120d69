"""A definition that cannot keep the promises is refused, with the fix in the message."""

import functools
from datetime import timedelta

import pytest

from sagaflow import App, DefinitionError, Participant, Retry, Saga, Step
from sagaflow.core.limits import MAX_STEPS
from tests.core.driver import Order, Receipt, blank, charge, email, reserve, ship, three_steps


async def act(cmd, ctx):
    return Receipt(ref="r1")


async def undo(cmd, result, ctx): ...


def plain(cmd, ctx):
    return cmd


def generator(cmd, ctx):
    yield


def shop(*steps):
    participant = Participant("shop")
    for step in steps:
        participant.action(step)(act)
    return participant


REFUSED = {
    "irreversible too early": (lambda: blank().step(email).step(charge), "Make it the pivot"),
    "irreversible before the pivot": (lambda: blank().step(email).pivot(charge), "move it after the pivot"),
    "two pivots": (lambda: blank().pivot(reserve).pivot(charge), "Keep the first"),
    "step used twice": (lambda: blank().step(charge).step(charge), "step.named"),
    "name used twice": (lambda: blank().step(charge.named("x")).step(ship.named("x")), "used twice"),
    "irreversible and kept here": (lambda: blank().step(email, keep="why"), "Remove keep"),
    "irreversible and kept": (lambda: Step("a.b", Order, keep="x", irreversible="y"), "Choose keep"),
    "reason is not words": (lambda: Step("a.b", Order, keep=True), "Give the reason in words"),
    "blank reason": (lambda: blank().step(charge, keep=" "), "Give the reason in words"),
    "no participant in the name": (lambda: Step("charge", Order), "<participant>.<step>"),
    "wildcard in a step name": (lambda: Step("a.#", Order), "ASCII letters"),
    "newline in a saga name": (lambda: Saga("order\n", Order), "ASCII letters"),
    "long name": (lambda: Saga("x" * 64, Order), "1 to 63"),
    "dot in a participant name": (lambda: Participant("a.b"), "cannot name a participant"),
    "not a model": (lambda: Step("a.b", Participant), "Use a pydantic model"),
    "no builder": (lambda: blank().step(Step("a.b", Receipt)), "Pass a function"),
    "builder is a value": (lambda: blank().step(charge, Order()), "Use lambda run"),
    "step is a name": (lambda: blank().step("shop.charge"), "Pass the contract"),
    "unknown option": (lambda: blank().step(charge, timeout=5), "It takes .*deadline"),
    "kept pivot": (lambda: blank().pivot(charge, keep="why"), "no option 'keep'"),
    "unknown policy": (lambda: blank(on_deadline="compensate"), 'Use "stop" or "settle"'),
    "version 0": (lambda: blank(version=0), "Count from 1"),
    "zero deadline": (lambda: blank().step(charge, deadline=0), "positive number"),
    "deadline is not a number": (lambda: blank(deadline=float("nan")), "positive number"),
    "retry is a number": (lambda: blank().step(charge, retry=3), "Write it as Retry"),
    "no attempts": (lambda: Retry(attempts=0), "1 or more"),
    "negative delay": (lambda: Retry(delay=-1), "positive number"),
    "shrinking backoff": (lambda: Retry(backoff=0.5), "from 1 to 100"),
    "no steps": (lambda: App(sagas=[blank()]), "keep the last one"),
    "same saga twice": (lambda: App(sagas=[three_steps(), three_steps()]), "another version"),
    "same participant twice": (lambda: App(participants=[shop(), shop()]), "two participants"),
    "participant among sagas": (lambda: App(sagas=[shop()]), "only Saga"),
    "saga among participants": (lambda: App(participants=[three_steps()]), "only Participant"),
    "plain def in a transaction": (lambda: shop().action(charge, transactional=True)(plain), "Make it async def"),
    "generator": (lambda: shop().action(charge)(generator), "Use return"),
    "wrong parameters": (lambda: shop().compensation(charge)(act), r"\(cmd, result, ctx\)"),
    "handler twice": (lambda: shop(charge, charge.named("fee")), "registered twice"),
    "someone else's step": (lambda: Participant("bank").action(charge), "Register it there"),
    "decorator without its step": (lambda: shop().action(act), r"@shop.action\(step\)"),
    "fails_on is not a type": (lambda: shop().action(charge, fails_on=ValueError()), "exception types"),
    "lifespan is a value": (lambda: Participant("shop", lifespan=generator(1, 2)), "without calling it"),
}


@pytest.mark.parametrize(("define", "fix"), REFUSED.values(), ids=REFUSED)
def test_bad_definition_is_refused_with_the_fix(define, fix):
    with pytest.raises(DefinitionError, match=fix):
        define()


@pytest.mark.parametrize(
    "define",
    [
        lambda: blank().pivot(email).step(charge),
        lambda: blank().pivot(charge).step(email).step(ship),
        lambda: blank().step(charge).step(email),
        lambda: blank(on_failure="stop").step(email).step(charge),
    ],
    ids=["pivot", "after the pivot", "last", "stop saga"],
)
def test_irreversible_step_is_accepted_where_no_failure_would_roll_it_back(define):
    assert define().uses("shop.email")


def test_step_count_is_limited():
    saga = functools.reduce(lambda saga, n: saga.step(charge.named(f"s{n}")), range(MAX_STEPS), blank())
    with pytest.raises(DefinitionError, match="Split it"):
        saga.step(ship)


def test_adding_a_step_leaves_the_shorter_saga_as_it_was():
    short = blank().step(charge)
    assert list(short.step(charge.named("fee")).stages) == ["shop.charge", "fee"]
    assert (list(short.stages), len(short.plan.steps)) == (["shop.charge"], 1)


def test_durations_may_be_timedeltas():
    saga = blank().step(charge, deadline=timedelta(minutes=2), retry=Retry(delay=timedelta(seconds=3)))
    assert (saga.plan.steps[0].do.deadline, saga.plan.steps[0].do.retry.delay) == (120, 3)


@pytest.mark.parametrize("sagas", [[], [blank().step(charge)], [blank().step(charge).pivot(ship)]])
def test_step_with_no_compensation_and_no_reason_is_refused_at_start(sagas):
    with pytest.raises(DefinitionError, match=r"@shop\.compensation"):
        App(sagas=sagas, participants=[shop(charge)]).check()


@pytest.mark.parametrize(
    "saga", [blank().step(charge, keep="a fee"), blank().pivot(charge), blank().pivot(ship).step(charge)]
)
def test_step_that_is_never_rolled_back_needs_no_compensation_until_another_saga_could(saga):
    App(sagas=[saga], participants=[shop(charge, email)]).check()
    with pytest.raises(DefinitionError, match="no compensation"):
        App(sagas=[saga, blank(version=2).step(charge)], participants=[shop(charge, email)]).check()


def test_compensation_without_an_action_is_refused_at_start():
    participant = shop()
    app = App(participants=[participant])
    participant.compensation(charge)(undo)
    with pytest.raises(DefinitionError, match="but no action"):
        app.check()


def test_handler_stays_an_ordinary_function():
    assert shop().action(charge)(plain) is plain


def test_partial_and_callable_object_are_recognised_as_async():
    class Handler:
        async def __call__(self, cmd, ctx): ...

    participant = shop()
    participant.action(charge, transactional=True)(Handler())
    participant.action(ship, transactional=True)(functools.partial(act))
    assert [handler.is_async for handler in participant.handlers.values()] == [True, True]
