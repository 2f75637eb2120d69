"""The framework's promises about one run, checked against what handlers really did."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sagaflow.core.protocol.keys import child_id
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import FINAL, Direction, Outcome, Reason, Status
from sagaflow.testing.calls import Call

Runs = Mapping[str, RunState]


class _Place(NamedTuple):
    """Where a call stands in a run, in which each child that has completed is written out as its own steps."""

    order: tuple[int, ...]
    group: int
    name: str
    kept: bool
    is_armed: bool
    """An `on_rollback`, which stands with no action."""


def broken_promises(run: RunState, runs: Runs, effects: Sequence[Call]) -> Iterator[str]:
    effects = [call for call in effects if call.event_id is None]
    yield from _in_order(run, dict(_places(run, runs)), effects)
    own = {call.step for call in effects if call.run_id == run.origin.id and call.role != "compensation"}
    if run.head.status in FINAL:
        yield from _honest_record(run, own)
        yield from _children_agree(run, runs)
    elif not _may_rest(run, runs):
        head, failure = run.head, run.head.failure
        why = f" ({head.reason} at {failure.step}: {failure.message})" if head.reason and failure else ""
        yield f"it stays {head.status}{why}, though the faults are over and a person has retried it"
    yield from run.head.flags


def _calls(run: RunState) -> Iterator[tuple[tuple[int, int], int, PlannedStep, str]]:
    """The order, group, step and name of each."""
    for first, group in run.origin.plan.groups.items():
        for position, step in enumerate(group, first):
            for item, name in enumerate(run.names(step)):
                yield (position, item), first, step, name


def _child(run: RunState, name: str, runs: Runs) -> RunState | None:
    call = run.calls.get((name, Direction.DO))
    return runs.get(child_id(run.origin.id, run.origin.uid, name, call.failed_round)) if call else None


def _places(run: RunState, runs: Runs) -> Iterator[tuple[tuple[str, str], _Place]]:
    for order, group, step, name in _calls(run):
        if step.kind is not Kind.CHILD:
            is_armed = step.kind is Kind.ROLLBACK and run.is_done(name)
            yield (run.origin.id, name), _Place(order, group, name, bool(step.keep), is_armed)
        elif run.is_done(name) and (child := _child(run, name, runs)):
            for key, inner in _places(child, runs):
                kept = bool(step.keep) or inner.kept
                yield key, _Place(order + inner.order, group, f"{name}/{inner.name}", kept, inner.is_armed)


def _in_order(run: RunState, places: Mapping[tuple[str, str], _Place], effects: Sequence[Call]) -> Iterator[str]:
    armed = {place for place in places.values() if place.is_armed}
    sleeps = [(group, name) for _, group, step, name in _calls(run) if step.kind is Kind.SLEEP and name in run.inputs]
    done: set[_Place] = set()
    undone: set[_Place] = set()

    def standing() -> list[_Place]:
        return sorted(place for place in (done | armed) - undone if not place.kept)

    for call in effects:
        if (place := places.get((call.run_id, call.step))) is None:
            continue
        undo = call.role == "compensation"
        if place in (undone if undo else done):
            yield f"{call.label} took effect twice, {'in two transactions' if call.transactional else 'under two keys'}"
        elif undo and place not in done | armed:
            yield f"{place.name} was compensated, though it had not been done"
        elif undo and place.kept:
            yield f"{place.name} was compensated, though it is to be kept"
        elif undo and (last := standing()[-1]) != place:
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

    if run.head.status is Status.COMPLETED and undone:
        yield f"it is completed, but {max(undone).name} was compensated"
    if run.head.status is Status.COMPENSATED and (left := standing()):
        yield f"it is compensated, but {' and '.join(place.name for place in left)} took effect and was not undone"


def _honest_record(run: RunState, took_effect: set[str]) -> Iterator[str]:
    for _, _, step, name in _calls(run):
        call = run.calls.get((name, Direction.DO))
        outcome = call and call.outcome
        said = f"it is {run.head.status}, with {name} recorded as {outcome or 'not reached'}"
        if step.kind is Kind.STEP and (outcome is Outcome.DONE) != (name in took_effect):
            yield f"{said}, but that {'took' if name in took_effect else 'never took'} effect"
        passes = outcome in (Outcome.DONE, Outcome.SKIPPED) or (outcome, step.on_failure) == (
            Outcome.FAILED,
            "continue",
        )
        if run.head.status is Status.COMPLETED and not passes:
            yield said


def _children_agree(run: RunState, runs: Runs) -> Iterator[str]:
    """Every child has rolled back, except one that its parent counts as done and has kept."""
    for child in runs.values():
        if (parent := child.origin.parent) and parent.id == run.origin.id:
            step = run.origin.plan.find(parent.step)
            counts = run.is_done(parent.step) and child is _child(run, parent.step, runs)
            stands = counts and (run.head.status is Status.COMPLETED or (step and step.keep))
            if child.head.status is not (Status.COMPLETED if stands else Status.COMPENSATED):
                yield f"it is {run.head.status}, but its child {parent.step} is {child.head.status}"


def _may_rest(run: RunState, runs: Runs) -> bool:
    """A run may wait for a signal that nobody sends, or for another run, which is judged in its turn."""
    head = run.head
    if head.status is Status.STOPPED:
        return head.reason is Reason.FAILED  # A step that fails for good after the pivot leaves it so, by design.
    if head.queued is not None:
        return True  # The promises about locks say whether it has anyone to wait for.

    def waits(name: str) -> bool:
        step = run.origin.plan.find(name)
        if step and step.kind is Kind.WAIT:
            return step.timeout is None and not run.inputs.get(name) and not head.cause
        child = _child(run, name, runs)
        return child is not None and child.head.status is Status.RUNNING and not head.cause

    return bool(head.flights) and all(map(waits, head.flights))
