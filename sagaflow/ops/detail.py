"""Everything that is known about one run."""

from dataclasses import dataclass
from datetime import datetime

from sagaflow.core.payload import Json
from sagaflow.core.state import Direction
from sagaflow.ops.advice import Advice, advise
from sagaflow.ops.runs import Summary, key_of, moment, summary
from sagaflow.ops.waiting import Waiting, waiting
from sagaflow.store.runs import Stored


@dataclass(kw_only=True)
class Event:
    at: datetime
    event: str
    step: str | None
    direction: Direction | None
    text: str | None
    by: str | None


@dataclass(kw_only=True)
class Detail(Summary):
    input: Json
    inputs: dict[str, Json]
    """By step, as are results and keys."""
    results: dict[str, Json]
    keys: dict[str, dict[Direction, str]]
    history: list[Event]
    waiting: Waiting | None
    advice: Advice


def detail(stored: Stored, now: float) -> Detail:
    run = stored.run
    keys: dict[str, dict[Direction, str]] = {}
    for call in run.calls.values():
        keys.setdefault(call.step, {})[call.direction] = key_of(run, call)
    return Detail(
        **vars(summary(run)),
        input=run.origin.input,
        inputs=run.inputs,
        results={step: run.calls[step, Direction.DO].result for step in keys if run.is_done(step)},
        keys=keys,
        history=[
            Event(at=moment(n.at), event=n.event, step=n.step, direction=n.direction, text=n.text, by=n.by)
            for n in stored.history
        ],
        waiting=waiting(run, now),
        advice=advise(run),
    )
