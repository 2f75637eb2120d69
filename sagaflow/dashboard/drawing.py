"""Lays out a run's diagram and timeline for the templates."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from sagaflow.core.protocol.plan import Plan, PlannedStep
from sagaflow.core.protocol.report import StepStatus
from sagaflow.ops.detail import Detail, HistoryLine
from sagaflow.ops.runs import StepLine

MOST_EVENTS = 300

_COMPENSATION_STATUS = {
    StepStatus.COMPENSATION_FAILED: "failed",
    StepStatus.COMPENSATION_UNKNOWN: "unknown",
    StepStatus.COMPENSATING: "sent",
    StepStatus.COMPENSATED: "done",
}
_STATUS_PRIORITY = [StepStatus.UNKNOWN, StepStatus.FAILED, StepStatus.NOT_DONE, StepStatus.SENT, StepStatus.DONE]


@dataclass
class Node:
    step: PlannedStep
    status: str
    """The step's status. For a fan-out, this is the status of the item that most needs attention."""
    items: Counter[str]
    attempts: int
    undo: str | None
    """The status of the step's compensation, or None if the compensation has not begun."""
    is_current: bool


class TimelineEntry(NamedTuple):
    event: HistoryLine
    offset: float
    """Seconds since the run started."""
    bar: tuple[float, float]
    """The start and width of the event's bar, in percent. The bar spans the time since the step's previous event."""


def diagram(plan: Plan, run: Detail) -> list[list[Node]]:
    """One row for each group of steps that run together."""
    lines = defaultdict(list)
    for line in run.steps:
        lines[plan.find(line.name)].append(line)
    current = plan.find(run.step) if run.step else None
    return [[_node(step, lines[step], step is current) for step in group] for group in plan.groups.values()]


def _node(step: PlannedStep, lines: list[StepLine], is_current: bool) -> Node:
    statuses = [line.status for line in lines] or [StepStatus.NOT_STARTED]
    forward = [StepStatus.DONE if status in _COMPENSATION_STATUS else status for status in statuses]
    return Node(
        step=step,
        status=next((status for status in _STATUS_PRIORITY if status in forward), forward[0]),
        items=Counter(statuses) if lines and lines[0].name != step.name else Counter(),
        attempts=max((line.attempts for line in lines), default=0),
        undo=next((word for status, word in _COMPENSATION_STATUS.items() if status in statuses), None),
        is_current=is_current,
    )


def timeline(run: Detail) -> list[TimelineEntry]:
    """The latest events, oldest first."""
    offsets = [max((event.at - run.started_at).total_seconds(), 0) for event in run.history]
    whole, entries = max([*offsets, 0.001]), []
    latest: dict[str | None, float] = {}
    for event, end in zip(run.history, offsets, strict=True):
        begin = end if event.event == "sent" else latest.get(event.step, end)
        latest[event.step] = end
        width = max((end - begin) / whole * 100, 2)
        entries.append(TimelineEntry(event, end, (round(max(end / whole * 100 - width, 0), 1), round(width, 1))))
    return entries[-MOST_EVENTS:]
