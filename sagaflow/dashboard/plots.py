"""Computes the SVG coordinates of the bar charts that show the number and the duration of finished runs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import floor, log10
from typing import NamedTuple

from sagaflow.dashboard.templating import duration, tone
from sagaflow.ops.runs import moment
from sagaflow.store.admin import Ended

BARS = 60
LEFT, TOP, WIDTH, HEIGHT = 52, 8, 480, 120


class Bar(NamedTuple):
    x: float
    y: float
    height: float
    tone: str
    title: str


@dataclass
class Plot:
    bars: list[Bar]
    levels: list[tuple[float, str]]
    """The height and the label of each grid line."""
    times: list[tuple[float, str]]


class _Slice(NamedTuple):
    size: float
    tone: str
    text: str


def throughput(rows: list[Ended], since: float, interval: float) -> Plot:
    stacks = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.status, reverse=True):
        stacks[row.interval].append(_Slice(row.runs, tone(row.status), f"{row.runs:,} {row.status}"))
    return _plot(stacks, since, interval, 2, lambda level: f"{level:,.0f}")


def durations(rows: list[Ended], since: float, interval: float) -> Plot:
    groups, stacks = defaultdict(list), {}
    for row in rows:
        groups[row.interval].append(row)
    for index, group in groups.items():
        mean = sum(row.mean * row.runs for row in group) / sum(row.runs for row in group)
        longest = max(row.longest for row in group)
        text = f"mean {duration(mean)}, longest {duration(longest)}"
        stacks[index] = [_Slice(max(mean, 0), "busy", text), _Slice(max(longest - mean, 0), "faint", text)]
    return _plot(stacks, since, interval, 0.01, duration)


def _plot(
    stacks: Mapping[int, list[_Slice]], since: float, interval: float, least: float, label: Callable[[float], str]
) -> Plot:
    def clock(index: int) -> str:
        return f"{moment(since + index * interval):%H:%M}"

    top = _round_up(max([least, *(sum(part.size for part in stack) for stack in stacks.values())]))
    bars = []
    for index, stack in stacks.items():
        x, y = LEFT + index * WIDTH / BARS, float(TOP + HEIGHT)
        for part in stack:
            height = round(part.size / top * HEIGHT, 2)
            y = round(y - height, 2)
            bars.append(Bar(x, y, height, part.tone, f"{clock(index)} UTC: {part.text}"))
    levels = [(TOP + HEIGHT * (1 - share), label(top * share) if share else "0") for share in (0, 0.5, 1)]
    return Plot(bars, levels, [(LEFT + index * WIDTH / BARS, clock(index)) for index in range(0, BARS, 12)])


def _round_up(value: float) -> float:
    """Round up to a number whose half is also round, because the middle grid line is labelled with that half."""
    unit: float = 10.0 ** floor(log10(value))
    return next((unit * factor for factor in (1, 2, 4, 6, 8) if unit * factor >= value), unit * 10)
