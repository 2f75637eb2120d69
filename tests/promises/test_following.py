"""A person's actions on a choreographed run whose record is behind. The state machine tries other orders."""

import pytest

from sagaflow.core.protocol.messages import Action, Command, Reply, Verb
from tests.core.driver import three_steps
from tests.promises.sandbox import Sandbox


@pytest.fixture
async def stopped_behind_its_participants():
    """The first step has ended, but its hop is held up, and so the record has stopped at a deadline."""
    worlds = []

    async def stop(behaviour, **options):
        worlds.append(world := Sandbox(three_steps(mode="choreographed", **options)))
        await world.open()
        await world.start(0)
        await world.work(behaviour)
        late = world.take(Reply | Command)
        for _ in range(3):  # Two resends, then the deadline.
            await world.tick()
            await world.flush(cut_off=True)
        world.take(Command)
        assert world.records["o0"].head.reason == "deadline"
        return world, late

    yield stop
    for world in worlds:
        await world.cluster.close()


async def act(world, verb):
    await world.send(Action(saga="order", id="o0", verb=verb, by="ann", stop=world.records["o0"].head.stops))


async def ending(world):
    await world.calm_down()
    assert [problem async for problem in world.auditor.at_rest()] == []
    return world.records["o0"].head.status


@pytest.mark.parametrize(
    ("behaviour", "policy", "status"),
    [("succeed", "stop", "completed"), ("fail", "compensate", "compensated"), ("fail", "stop", "stopped")],
)
@pytest.mark.parametrize("late_hop_first", [True, False])
async def test_retry_follows_what_the_participants_have_done_and_runs_nothing_again(
    stopped_behind_its_participants, behaviour, policy, status, late_hop_first
):
    world, late = await stopped_behind_its_participants(behaviour, on_failure=policy)
    await act(world, Verb.RETRY)
    world.ready.extendleft(reversed(late)) if late_hop_first else world.ready.extend(late)
    assert await ending(world) == status
    assert [call.step for call in world.calls].count("shop.reserve") == 1


async def test_cancel_catches_up_with_the_participants_and_undoes_what_they_have_done(stopped_behind_its_participants):
    world, late = await stopped_behind_its_participants("succeed")
    await act(world, Verb.CANCEL)
    world.ready.extend(late)
    assert await ending(world) == "compensated"
    assert "shop.reserve" in world.undone
