"""A person's actions on a choreographed run whose record is behind. The state machine tries other orders."""

import pytest

from sagaflow.core.protocol.messages import Action, Command, Reply, Verb
from tests.core.driver import three_steps
from tests.core.promises import Auditor
from tests.core.world import World


def stopped_behind_its_chain(behaviour, **options):
    """The first step has ended, but its hop is held up, and so the record has stopped at a deadline."""
    world = World(three_steps(mode="choreographed", **options), set(), set())
    world.start(0)
    world.flush()
    world.finish_work(behaviour)
    late = world.take(Reply | Command)
    for _ in range(3):  # Two resends, then the deadline.
        world.tick()
        world.flush(cut_off=True)
    world.take(Command)
    assert world.runs["o0"].head.reason == "deadline"
    return world, late


def act(world, verb):
    world.orchestrate("o0", Action(saga="order", id="o0", verb=verb, by="ann", stop=world.runs["o0"].head.stops))


@pytest.mark.parametrize(
    ("behaviour", "policy", "status"),
    [("succeed", "stop", "completed"), ("fail", "compensate", "compensated"), ("fail", "stop", "stopped")],
)
@pytest.mark.parametrize("late_hop_first", [True, False])
def test_retry_follows_what_the_chain_has_done_and_runs_nothing_again(behaviour, policy, status, late_hop_first):
    world, late = stopped_behind_its_chain(behaviour, on_failure=policy)
    act(world, Verb.RETRY)
    world.network = late + world.network if late_hop_first else world.network + late
    world.calm_down()
    Auditor(world).check()
    assert (world.runs["o0"].head.status, len(world.truths["o0", "shop.reserve", "do"].keys)) == (status, 1)


def test_cancel_chases_the_chain_and_undoes_what_it_has_done():
    world, late = stopped_behind_its_chain("succeed")
    act(world, Verb.CANCEL)
    world.network += late
    world.calm_down()
    Auditor(world).check()
    assert (world.runs["o0"].head.status, bool(world.truths["o0", "shop.reserve", "undo"].effects)) == (
        "compensated",
        True,
    )
