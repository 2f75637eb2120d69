"""Every kind of fault, with its targets, its share of a storm and its limit."""

import random
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from chaos.faults.blow import Blow
from chaos.faults.broker import REFUSABLE, kill_broker, kill_node, purge_queues, refuse_messages, repeat_commands
from chaos.faults.connections import TO_BROKER, TO_DATABASE, cut_connections, freeze_connections, silence_connections
from chaos.faults.database import kill_database, lead_to_standby, switch_over
from chaos.faults.processes import drop_channel_and_kill, kill_process, pause_process, skew_clock
from chaos.stage import BEHIND_PROXIES, Stage, twin_of


class Kind(NamedTuple):
    name: str
    strike: Callable[[Blow], AbstractAsyncContextManager[None]]
    targets: list[str]
    weight: int
    longest: float = 0
    """How long it may last."""
    limit: float | None = None
    """Within this many seconds, runs must have moved again."""
    excludes: str | None = None
    """Faults that name one thing here, or else have one target, take turns."""

    def blow(self, stage: Stage, dice: random.Random) -> Blow:
        return Blow(stage, dice.choice(self.targets), dice.uniform(0.1, 1) * self.longest)

    def turns(self, blow: Blow) -> list[str]:
        """What it must have to itself. They are sorted, so that no two faults wait for each other."""
        twins = [twin_of(blow.target)] if self.strike is drop_channel_and_kill else []
        return sorted([self.excludes or blow.target, *twins])


def kinds(stage: Stage) -> list[Kind]:
    orchestrators, workers = stage.orchestrators, stage.workers
    proxied = [name for name in workers if name in BEHIND_PROXIES]
    nodes = [f"node {number}" for number, _ in enumerate(stage.servers.nodes, 1)]
    links = [TO_BROKER, TO_DATABASE]
    found = [
        Kind("repeat commands", repeat_commands, ["stock and money"], 5, excludes="broker"),
        Kind("SIGKILL a worker", kill_process, workers, 22, limit=15),
        Kind("SIGKILL an orchestrator", kill_process, orchestrators, 12, limit=15),
        Kind("SIGSTOP a worker", pause_process, workers, 10, 15),
        Kind("SIGSTOP an orchestrator", pause_process, orchestrators, 5, 15),
        Kind("cut connections", cut_connections, links, 16),
        Kind("freeze connections", freeze_connections, links, 6, 15),
        Kind("purge queues", purge_queues, ["queues"], 6, excludes="broker"),
        Kind("kill PostgreSQL", kill_database, ["PostgreSQL"], 3, 3, limit=10),
        Kind("kill the whole broker", kill_broker, ["broker"], 1, 2, limit=10, excludes="broker"),
        Kind("kill a broker node", kill_node, nodes, 3, 3, limit=15, excludes="broker"),
        Kind("lead to a standby", lead_to_standby, ["PostgreSQL"], 3, 8, limit=10),
        Kind("switch over", switch_over, ["PostgreSQL"], 3, 3, limit=10),
        Kind("skew a clock", skew_clock, [*orchestrators * 3, *workers], 5, 20, limit=15),
        Kind("refuse messages", refuse_messages, REFUSABLE, 4, 10, limit=15, excludes="broker"),
        Kind("cut, then SIGKILL a worker", drop_channel_and_kill, proxied, 5, 0.1, limit=15),
        # It is timed last, because an idle connection can stay silent until a later fault's timing meets it.
        Kind("silence connections", silence_connections, [TO_DATABASE], 3, 30, limit=30),
    ]
    return [kind for kind in found if len(nodes) > 1 or kind.strike is not kill_node]
