"""The order in which effects really happened, in a run and the children that it has completed."""

from collections.abc import Iterator
from typing import NamedTuple

from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.testing.promises.truth import Truth, planned


class _Place(NamedTuple):
    """Where a step stands in a run, if each child that has completed is written out as its own steps."""

    order: tuple[int, ...]
    group: int
    name: str
    kept: bool
    is_armed: bool
    """It is an `on_rollback` that the run has passed, so it must be compensated although it has no action."""


def _places(run: RunState, truth: Truth) -> Iterator[tuple[tuple[str, str], _Place]]:
    id = run.origin.id
    for name, step, group, order in planned(run):
        if truth.is_exempt(run, name, step):
            continue
        if step.kind is not Kind.CHILD:
            is_armed = step.kind is Kind.ROLLBACK and any(account.is_done(name) for account in truth.accounts(id))
            yield (id, name), _Place(order, group, name, bool(step.keep), is_armed)
        elif run.is_done(name) and (child := truth.current_child(run, name)):
            for key, inner in _places(child, truth):
                kept = bool(step.keep) or inner.kept
                yield key, _Place(order + inner.order, group, f"{name}/{inner.name}", kept, inner.is_armed)


def check(run: RunState, truth: Truth) -> Iterator[str]:
    """It goes through the whole ledger, so it finds at the end whatever was out of order on the way."""
    places = dict(_places(run, truth))
    armed = {place for place in places.values() if place.is_armed}
    sleeps = [(group, name) for name, step, group, _ in planned(run) if step.kind is Kind.SLEEP and name in run.inputs]
    done: set[_Place] = set()
    undone: set[_Place] = set()

    for call in truth.history.ledger.effects:
        if call.event_id or (place := places.get((call.run_id, call.step))) is None:
            continue
        undo = call.role == "compensation"
        if place in (undone if undo else done):
            yield f"{call.label} took effect twice, {'in two transactions' if call.transactional else 'under two keys'}"
        elif undo and place not in done | armed:
            yield f"{place.name} was compensated, though it had not been done"
        elif undo and place.kept:
            yield f"{place.name} was compensated, though it is to be kept"
        elif undo and (last := max(one for one in (done | armed) - undone if not one.kept)) != place:
            yield f"{place.name} was compensated while the later step {last.name} stood"
        elif not undo and undone:
            yield f"{place.name} took effect after the rollback had begun"
        elif not undo and done and (last := max(done)).group > place.group:
            yield f"{place.name} took effect after the later step {last.name}"
        for group, sleep in sleeps:
            # A datetime keeps only microseconds.
            if not undo and group < place.group and call.at.timestamp() < run.inputs[sleep] - 1e-3:
                yield f"{place.name} took effect before {sleep} was over"
        (undone if undo else done).add(place)
