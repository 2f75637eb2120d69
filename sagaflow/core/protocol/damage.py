"""Stored runs that cannot be rebuilt. Each is read as a stand-in, which can be listed, shown and abandoned."""

from msgspec.structs import replace

from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.plan import Plan
from sagaflow.core.protocol.state import Origin, RunState
from sagaflow.core.protocol.status import FINAL, Status

FLAG = "its record is damaged"


def missing_call(run: RunState) -> str | None:
    """A call that the head refers to and that the journal lacks."""
    head, plan = run.head, run.origin.plan
    for name in (*head.flights, *(head.ended if head.status is Status.STOPPED else ())):
        if (name, head.direction) not in run.calls or plan.find(name) is None:
            return name
    return None


def stand_in(origin: Origin, head: Head, revision: int, damage: str) -> RunState:
    """It keeps what `abandon` needs, such as the run's locks and who waits for it, and nothing about its steps."""
    flags = tuple(dict.fromkeys((*head.flags, FLAG)))
    head = replace(head, flights={}, ended=(), cursors={}, following=None, wake_at=None, flags=flags)
    return RunState(replace(origin, plan=Plan()), head, revision=revision, damage=damage)


def explain(run: RunState) -> str:
    problem = f'The record of run "{run.origin.id}" is damaged: {run.damage}.'
    if run.head.status in FINAL:
        return f"{problem} The run is {run.head.status}. Only its participants' own data can say what it did."
    return (
        f"{problem} It cannot go on or roll back. Find its effects in the participants' own data, "
        "put them right by hand, and abandon it."
    )
