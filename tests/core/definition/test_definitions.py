"""A definition that cannot keep the promises is refused, with the fix in the message."""

import functools
from datetime import timedelta

import pytest

from sagaflow import App, DefinitionError, Participant, Retry, RunStopped, Saga, Signal, Step
from sagaflow.core.protocol.limits import MAX_STEPS
from tests.core.driver import Order, Receipt, approval, blank, charge, email, lines, reject, reserve, ship, three_steps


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


def child(**options):
    return Saga("pay", Order, **options)


def chain():
    return blank(mode="choreographed")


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
    "version 0": (lambda: blank(version=0), "whole number from 1"),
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
    "unknown mode": (lambda: blank(mode="danced"), 'Use "orchestrated" or "choreographed"'),
    "zero run timeout": (lambda: blank(timeout=0), "positive number"),
    "unknown step policy": (lambda: blank().step(charge, on_failure="skip"), 'or "continue"'),
    "condition is a value": (lambda: blank().step(charge, when=True), "Use lambda run"),
    "conditional pivot": (lambda: blank().pivot(charge, parallel="g"), "no option 'parallel'"),
    "rollback after the pivot": (lambda: blank().pivot(charge).step(ship, on_failure="compensate"), "Move it earlier"),
    "split group": (lambda: blank().step(charge, parallel="g").step(ship).step(reserve, parallel="g"), "together"),
    "bad group name": (lambda: blank().step(charge, parallel=True), "cannot name a parallel group"),
    "irreversible in a group": (lambda: blank().step(charge, parallel="g").step(email, parallel="g"), "Run it alone"),
    "irreversible fan-out": (lambda: blank().each(email, lines(2)), "Run it alone"),
    "fan-out without items": (lambda: blank().each(charge, None), "Pass a function"),
    "items are a list": (lambda: blank().each(charge, [Order()]), "Use lambda run"),
    "no concurrency": (lambda: blank().each(charge, lines(2), concurrency=0), "from 1 to 256"),
    "huge concurrency": (lambda: blank().each(charge, lines(2), concurrency=257), "from 1 to 256"),
    "wait for a name": (lambda: blank().wait("approval"), "Declare it as Signal"),
    "wait twice": (lambda: blank().wait(approval).wait(approval), "Declare a second Signal"),
    "require is a value": (lambda: blank().wait(approval, require=True), "not a function"),
    "bad signal name": (lambda: Signal("a b"), "cannot name a signal"),
    "negative sleep": (lambda: blank().sleep(-1), "positive number"),
    "sleep named twice": (lambda: blank().sleep(1, name="nap").sleep(1, name="nap"), "another name="),
    "on_rollback with a result": (lambda: blank().on_rollback(charge), "no result"),
    "on_rollback after the pivot": (lambda: blank().pivot(charge).on_rollback(reject), "Move it earlier"),
    "returns without a model": (lambda: blank().returns(plain), "needs an output model"),
    "model without returns": (lambda: App(sagas=[Saga("s", Order, Receipt).step(charge)]), r"Add \.returns"),
    "lock on a value": (lambda: blank().lock("stock"), "takes a function"),
    "limit of none at all": (lambda: blank().lock(str, limit=0), "whole number"),
    "empty child": (lambda: blank().step(child()), "has no steps"),
    "child with a deadline": (lambda: blank().step(child().step(charge), deadline=5), "Remove deadline="),
    "child with a lock": (lambda: blank().step(child().lock(str).step(charge)), "Lock in the parent"),
    "choreographed child": (lambda: blank().step(child(mode="choreographed").step(charge)), "must be orchestrated"),
    "pivot in both": (lambda: blank().pivot(ship).step(child().pivot(charge)), "counts as its parent's"),
    "pivot after a child's": (lambda: blank().step(child().pivot(charge)).pivot(ship), "Keep the first"),
    "irreversible child too early": (lambda: blank().step(child().step(email)).step(ship), "Make it the pivot"),
    "child's pivot in a fan-out": (lambda: blank().each(child().pivot(charge), lines(2)), "Run it alone"),
    "optional pivot": (lambda: blank().step(child().pivot(charge), on_failure="continue"), "Remove on_failure"),
    "two different children": (
        lambda: App(sagas=[blank().step(child().step(charge)), child().step(ship)]),
        "another version",
    ),
    "chain with a lock": (lambda: chain().lock(str), 'mode="orchestrated"'),
    "chain with a group": (lambda: chain().step(charge, parallel="g"), 'mode="orchestrated"'),
    "chain with a fan-out": (lambda: chain().each(charge, lines(2)), 'mode="orchestrated"'),
    "chain with a wait": (lambda: chain().wait(approval), 'mode="orchestrated"'),
    "chain with a sleep": (lambda: chain().sleep(1), 'mode="orchestrated"'),
    "chain with a child": (lambda: chain().step(child().step(charge)), 'mode="orchestrated"'),
    "event is not a model": (lambda: blank().starts_on(int), "Use a pydantic model"),
    "event of another model": (lambda: blank().starts_on(RunStopped), "builds the input"),
    "same event twice": (lambda: blank().starts_on(Order).starts_on(Order), "once"),
    "empty batch": (lambda: shop().batch(charge, size=0), "from 1 to 1000"),
    "subscriber's retry is a number": (lambda: shop().on(Order, retry=3), "Write it as Retry"),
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
    assert "shop.email" in define().stages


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


def test_compensation_alone_is_accepted_for_on_rollback_but_not_for_a_step():
    participant = shop()
    participant.compensation(reject)(undo)
    App(sagas=[blank().on_rollback(reject)], participants=[participant]).check()
    with pytest.raises(DefinitionError, match="but no action"):
        App(sagas=[blank().step(reject)], participants=[participant]).check()


def test_step_after_an_irreversible_one_that_may_be_skipped_needs_a_compensation():
    saga = blank(on_failure="stop").step(email, when=bool).step(charge)
    with pytest.raises(DefinitionError, match="no compensation"):
        App(sagas=[saga], participants=[shop(charge, email)]).check()


def test_app_loads_the_children_of_its_sagas():
    pay = child().step(charge)
    assert list(App(sagas=[blank().step(pay).step(pay.named("tip"))]).sagas) == ["order", "pay"]


def test_handler_stays_an_ordinary_function():
    assert shop().action(charge)(plain) is plain


def test_partial_and_callable_object_are_recognised_as_async():
    class Handler:
        async def __call__(self, cmd, ctx): ...

    participant = shop()
    participant.action(charge, transactional=True)(Handler())
    participant.action(ship, transactional=True)(functools.partial(act))
    assert [handler.is_async for handler in participant.handlers.values()] == [True, True]
