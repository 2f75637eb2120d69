"""Generated definitions. Whatever the definition checks accept may come up."""

from contextlib import suppress

from hypothesis import strategies as st

from sagaflow import DefinitionError, Retry, Saga, Signal, Step
from tests.core.driver import Approval, Order, Receipt, lines

PLAIN = ["step"] * 5 + ["keep", "pivot", "irreversible"]
CHOREOGRAPHED = [*PLAIN, "on_rollback"]
LANGUAGE = [*CHOREOGRAPHED, "each", "each", "wait", "wait", "sleep", "child", "child", "each child"]
KEYS = [["a"], ["b"], ["a", "b"], ["b", "a"]]
"""By the number in a run's input."""


def one_of(draw, *values):
    return draw(st.sampled_from(values))


@st.composite
def sagas(draw, kinds, name="order", mode="orchestrated", locking=False, most=4):
    saga = Saga(
        name,
        Order,
        Receipt,
        mode=mode,
        on_failure=one_of(draw, "compensate", "compensate", "stop"),
        on_error=one_of(draw, "stop", "compensate"),
        on_deadline=one_of(draw, "stop", "settle"),
        timeout=one_of(draw, None, None, None, 30, 200),
        deadline=one_of(draw, 5, 25),
        retry=Retry(one_of(draw, 1, 2, 3, None)),
    ).returns(lambda run: Receipt(ref="r1"))
    for limit in one_of(draw, [None], [1], [2], [None, 1]) if locking else ():
        saga = saga.lock(lambda order: KEYS[order.n], limit=limit, timeout=one_of(draw, None, None, 40))
    for place in range(one_of(draw, *range(most, 0, -1))):
        with suppress(DefinitionError):
            saga = extended(draw, saga, kinds, f"s{place}")
    return saga if saga.stages else saga.step(Step(f"shop.{name}-only", Order, Receipt))


def extended(draw, saga, kinds, name):
    kind = one_of(draw, *kinds)
    contract = f"shop.{saga.name}-{name}"  # A child must not share a step with its parent, as another kind of step.
    step = Step(contract, Order, Receipt, **{kind: "why"} if kind in ("keep", "irreversible") else {})
    if kind == "pivot":
        return saga.pivot(step)
    options = {"when": one_of(draw, *[None] * 6, lambda run: True, lambda run: False)}
    if kind == "on_rollback":
        return saga.on_rollback(Step(contract, Order), **options)
    if not saga.plan.choreographed and draw(st.booleans()):
        last = saga.plan.steps[-1].parallel if saga.stages else None
        options["parallel"] = last or name
    if kind == "sleep":
        return saga.sleep(one_of(draw, 3, 50), name=name, **options)
    options["on_failure"] = one_of(draw, None, None, None, "continue", "stop", "compensate")
    if kind == "wait":
        return saga.wait(Signal(name, Approval), require=lambda a: a.ok, timeout=one_of(draw, None, 20), **options)
    if "child" in kind:
        inner = [kind for kind in kinds if "child" not in kind or (saga.name == "order" and kind == "child")]
        step = draw(sagas(inner, f"{saga.name}-{name}", most=2))
    if "each" in kind:
        return saga.each(step, lines(one_of(draw, 2, 3, 0)), concurrency=one_of(draw, 2, 1), **options)
    return saga.step(step, **options)
