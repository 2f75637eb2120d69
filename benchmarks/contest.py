"""Contestants take turns at rounds of load. While one is measured, the others are up but idle."""

import json
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import usage
from benchmarks.load import IN_FLIGHT, Load
from benchmarks.rig import Command, Rig, Running

ROUNDS, ROUND_SECONDS, WARM_UP_SECONDS, QUIET_SECONDS = 3, 5, 2, 1.5


@dataclass(frozen=True)
class Contestant:
    system: str
    shape: str
    start: Callable[[Rig], AbstractContextManager[Command]]
    """Runs everything but the client, and yields the client's command."""
    servers: tuple[str, ...]
    """The shared servers that it uses, and whose CPU time therefore counts as its own."""
    in_flight: int = IN_FLIGHT
    books: bool = False

    @property
    def name(self) -> str:
        return f"{self.system}, {self.shape}" if self.shape else self.system


class Round(NamedTuple):
    load: Load
    cpu_ms: dict[str, float]
    idle_cores: float
    """What the other contestants, and servers that this one does not use, took meanwhile."""


@dataclass
class Result:
    contestant: Contestant
    rounds: list[Round] = field(default_factory=list)

    @property
    def median(self) -> Round:
        return sorted(self.rounds, key=lambda each: each.load.rate)[(len(self.rounds) - 1) // 2]

    @property
    def rate(self) -> float:
        return self.median.load.rate

    def latency_ms(self, percentile: int) -> float:
        """The median, over the rounds, of that percentile."""
        ordered = (sorted(each.load.latencies) for each in self.rounds)
        return 1000 * statistics.median(times[len(times) * percentile // 100] for times in ordered)


@dataclass
class _Lane:
    result: Result
    rig: Rig
    client: Running
    orders: int = 0

    def run_round(self, seconds: float) -> Round:
        contestant, child = self.result.contestant, self.client.child
        assert child.stdin and child.stdout
        usage.wait_for_quiet(QUIET_SECONDS * self.rig.scale)
        before = usage.cpu_by_part(self.rig, contestant.servers)
        print(json.dumps([seconds * self.rig.scale, contestant.in_flight]), file=child.stdin, flush=True)
        if not (answer := child.stdout.readline()):
            raise self.client.failure(f"of {contestant.name} failed")
        after = usage.cpu_by_part(self.rig, contestant.servers)
        load = Load(*json.loads(answer))
        self.orders += len(load.latencies)
        used = {part: after[part] - before[part] for part in after}
        idle = used.pop(usage.OTHERS, 0) / load.seconds
        return Round(load, {part: 1000 * cpu / len(load.latencies) for part, cpu in used.items()}, idle)


def hold(entries: Sequence[tuple[Contestant, Rig]], rounds: int) -> list[Result]:
    with ExitStack() as stack:
        lanes = []
        for contestant, rig in entries:
            if contestant.books:
                rig.create_ledger()
            command = stack.enter_context(contestant.start(rig))
            lanes.append(_Lane(Result(contestant), rig, stack.enter_context(rig.program("client", command))))
        for lane in lanes:
            lane.run_round(WARM_UP_SECONDS)
        for _ in range(rounds):
            for lane in lanes:
                lane.result.rounds.append(lane.run_round(ROUND_SECONDS))
        for lane in lanes:
            if lane.result.contestant.books:
                lane.rig.check_ledger(lane.orders)
    return [lane.result for lane in lanes]
