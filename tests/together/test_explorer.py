"""The explorer finds the same endings, and the same bugs, when sagas and participants share a process."""

import pytest

from sagaflow import Failed, Saga
from tests.testing.apps import STEPS, A, B, C, D, Job, app_of, endings, raising, violation

CHAIN = Saga("job", Job).step(A).step(B).step(C)
FANNED = Saga("job", Job).lock(lambda job: "one").each(A, lambda run: [Job(), Job()]).step(Saga("inner", Job).step(B))


@pytest.mark.slow
@pytest.mark.parametrize("outside", [(), STEPS, (B,)], ids=["transactional", "outside", "mixed"])
async def test_chain_ends_whole_through_any_two_faults(outside):
    found = await endings(app_of(CHAIN, outside=outside), faults=2, freezes=True, together=True)
    assert {"completed: a b c", "compensated: a b -b -a"} <= found


async def test_items_children_and_locks_end_whole_through_any_fault():
    job = FANNED.step(D)
    found = await endings(
        app_of(job, outside=STEPS, d=raising(Failed(certain=True))), (job, Job()), (job, Job()), together=True
    )
    assert all(ending.startswith("compensated compensated") for ending in found)


async def test_effect_that_ignores_its_key_is_found():
    def pay(cmd, ctx):
        ctx.state["paid"] = ctx.state.get("paid", 0) + 1

    def is_paid_once(world, runs):
        return world.state("shop").get("paid", 0) <= 1

    app = app_of(CHAIN, outside=STEPS, b=pay)
    found = await violation("invariant", app, invariant=is_paid_once, together=True)
    assert found.faults == ["die-after-effect"]
