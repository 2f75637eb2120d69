"""Small apps for the explorer, whose handlers do nothing unless a test says so."""

import pytest
from pydantic import BaseModel

from sagaflow import App, Participant, Step
from sagaflow.testing import Violation, explore


class Job(BaseModel):
    n: int = 0


class Paid(BaseModel):
    n: int = 0


A, B, C, D = STEPS = [Step(f"shop.{name}", Job) for name in "abcd"]


def app_of(*sagas, others=(), outside=(), **hooks):
    """`a=hook` and `undo_a=hook` run inside those handlers. All are transactional but the steps in `outside`."""

    def notebook():
        yield {}

    shop = Participant("shop", lifespan=notebook)

    def handler(name):
        async def handle(cmd, *rest):
            if name in hooks:
                hooks[name](cmd, rest[-1])

        return handle

    for step in STEPS:
        shop.action(step, transactional=step not in outside)(handler(step.name[-1]))
        shop.compensation(step, transactional=step not in outside)(handler(f"undo_{step.name[-1]}"))
    return App(sagas=sagas, participants=[shop, *others])


def raising(error):
    def hook(cmd, ctx):
        raise error

    return hook


async def endings(app, *inputs, faults=1, **options):
    """Every way that it can end: the runs' statuses, and then the trace, as in "compensated: a b -b -a"."""
    found = set()

    def note(world, runs):
        trace = " ".join(effect.replace("undo ", "-").replace("shop.", "") for effect in world.trace)
        found.add(f"{' '.join(run.status for run in runs)}: {trace}".strip())

    assert (await explore(app, *(inputs or [Job()]), invariant=note, faults=faults, **options)).complete
    return found


async def violation(problem, app, *inputs, **options):
    """The smallest one, which must tell the same story when it is replayed."""
    inputs = inputs or [Job()]
    with pytest.raises(Violation, match=problem) as found:
        await explore(app, *inputs, **options)
    with pytest.raises(Violation) as again:
        await explore(app, *inputs, **options, replay=found.value.replay)
    assert again.value.story == found.value.story
    return found.value
