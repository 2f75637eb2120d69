"""The figures as text, and how they stand against the targets."""

from typing import NamedTuple

from benchmarks.contest import Result
from benchmarks.lineup import APART, BATCH, SAGAFLOW, TOGETHER
from benchmarks.peers.contestants import ONE_SERVICE, PER_PARTICIPANT


class Target(NamedTuple):
    contest: str
    shape: str
    ratio: float
    """The least ratio of rates, or for `alone` the greatest ratio of p50s."""
    rival_shape: str
    """Restate's, since it has the highest rate of the peers in both shapes."""


TARGETS = (
    Target("empty", APART, 4, PER_PARTICIPANT),
    Target("empty", TOGETHER, 2, ONE_SERVICE),
    Target("ledger", APART, 2, PER_PARTICIPANT),
    Target("ledger", TOGETHER, 1.1, ONE_SERVICE),
    Target("ledger", BATCH, 3, ONE_SERVICE),
    Target("alone", APART, 0.6, PER_PARTICIPANT),
    Target("alone", TOGETHER, 0.9, ONE_SERVICE),
)


def verdict(met: bool) -> str:
    return "met" if met else "not met"


def show(results: list[Result]) -> None:
    for result in results:
        rates, cpu = [each.load.rate for each in result.rounds], result.median.cpu_ms
        line = f"{result.rate:,.0f} sagas/s ({min(rates):,.0f} to {max(rates):,.0f})"
        if result.contestant.in_flight == 1:
            line += f", p50 {result.latency_ms(50):.1f} ms, p99 {result.latency_ms(99):.1f} ms"
        else:
            line += f", {result.contestant.in_flight} in flight"
        parts = ", ".join(f"{part} {ms:.2f}" for part, ms in sorted(cpu.items()))
        print(f"  {result.contestant.name:<46}{line}\n  {'':<46}{sum(cpu.values()):.2f} CPU-ms per saga ({parts})")
    idle = [result.median.idle_cores for result in results]
    print(f"  Meanwhile, idle contestants and servers took {min(idle):.0%} to {max(idle):.0%} of one core.")


def show_targets(contests: dict[str, list[Result]]) -> None:
    if lines := [line for target in TARGETS if (line := _judge(target, contests.get(target.contest, [])))]:
        print("\ntargets", *lines, sep="\n  ")


def _judge(target: Target, results: list[Result]) -> str | None:
    ours = [r for r in results if r.contestant.system == SAGAFLOW and r.contestant.shape == target.shape]
    peers = [
        r for r in results if r.contestant.system != SAGAFLOW and r.contestant.shape.startswith(target.rival_shape)
    ]
    if not ours or not peers:
        return None
    if target.contest == "alone":
        rival = min(peers, key=lambda result: result.latency_ms(50))
        ratio = ours[0].latency_ms(50) / rival.latency_ms(50)
        figure, bound, met = "p50", "at most", ratio <= target.ratio
    else:
        rival = max(peers, key=lambda result: result.rate)
        ratio = ours[0].rate / rival.rate
        figure, bound, met = "rate", "at least", ratio >= target.ratio
    what = ", ".join(filter(None, (target.contest, target.shape)))
    return f"{what}: {ratio:.2f}x the {figure} of {rival.contestant.name}; {bound} {target.ratio:g}x: {verdict(met)}"
