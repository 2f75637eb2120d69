"""Testing sagas with no servers: `Harness` for one story at a time, `explore` for all of them."""

from sagaflow.testing.explorer import Exploration, Violation, explore
from sagaflow.testing.harness import Harness
from sagaflow.testing.simulator.calls import Call
from sagaflow.testing.world import World

__all__ = ["Call", "Exploration", "Harness", "Violation", "World", "explore"]
