"""Everything that is known about one run."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.secrets import WHOLE, mask, secrets_in
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.ops.advice import Advice, advise
from sagaflow.ops.runs import Summary, key_of, load_run, moment, summary
from sagaflow.ops.waiting import Waiting, lock_waits, waiting
from sagaflow.store.runs import RunStore, Stored


@dataclass(kw_only=True)
class HistoryLine:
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
    """The input of each step. This dict, `results` and `keys` are all keyed by step name."""
    replaced_inputs: dict[str, list[Json]]
    """What a step had before each correction, earliest first."""
    results: dict[str, Json]
    keys: dict[str, dict[Direction, str]]
    output: Json
    mode: str
    parent: str | None
    children: dict[str, str]
    """The id of each child run, by step."""
    correlation_id: str
    history: list[HistoryLine]
    waiting: Waiting | None
    advice: Advice
    read_at: datetime
    """The database's time, against which the other times are past or to come."""


async def load_detail(store: RunStore, id: str) -> Detail:
    stored = await load_run(store, id)
    found = detail(stored, await store.now())
    if found.waiting:
        found.waiting.locks = await lock_waits(store, stored.run)
    return found


def detail(stored: Stored, now: float) -> Detail:
    run = stored.run
    keys: dict[str, dict[Direction, str]] = {}
    children, transition = {}, Transition(None, run, now)
    for call in run.calls.values():
        kind = transition.planned(call.step).kind
        if kind is Kind.CHILD and call.outcome is not Outcome.SKIPPED:
            children[call.step] = transition.child_of(call)
        elif kind in (Kind.STEP, Kind.ROLLBACK) and call.outcome is not Outcome.SKIPPED:
            keys.setdefault(call.step, {})[call.direction] = key_of(run, call)
    origin = run.origin
    # Until a run has a plan, the names of its secret fields are unknown, so mask whole values.
    metas = [origin.input_meta, *run.metas.values(), *(call.result_meta for call in run.calls.values())]
    hide = partial(mask, names=secrets_in(origin.plan, metas) if origin.plan.steps else [WHOLE])
    return Detail(
        **vars(summary(run)),
        input=hide(origin.input),
        inputs={name: hide(value) for name, value in run.inputs.items() if not name.startswith("[")},
        replaced_inputs={name: list(map(hide, values)) for name, values in run.replaced_inputs().items()},
        results={
            step: hide(call.result)
            for (step, way), call in run.calls.items()
            if way is Direction.DO and run.is_done(step)
        },
        keys=keys,
        output=hide(run.output.data),
        mode="choreographed" if origin.plan.choreographed else "orchestrated",
        parent=origin.parent.id if origin.parent else None,
        children=children,
        correlation_id=origin.correlation_id or origin.id,
        history=[
            HistoryLine(at=moment(n.at), event=n.event, step=n.step, direction=n.direction, text=n.text, by=n.by)
            for n in stored.history
        ],
        waiting=None if run.damage else waiting(run, now),
        advice=advise(run),
        read_at=moment(now),
    )
