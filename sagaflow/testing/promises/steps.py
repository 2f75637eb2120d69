"""The promises about a run's steps that hold at every moment, for every account of the run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.saga_parts import Stage
from sagaflow.core.protocol.payload import Encoded
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import NOT_DONE, Outcome, Status
from sagaflow.testing.promises.truth import DO, UNDO, Fact, Truth, planned


def check(run: RunState, saga: Saga[Any], truth: Truth, now: float) -> Iterator[str]:
    facts = truth.facts(run)
    yield from _one_effect(run, facts, truth)
    yield from _true_ending(run, facts, truth)
    yield from _in_order(run, facts)
    yield from _rollback(run, facts)
    yield from _true_beliefs(run, facts, truth)
    yield from _as_defined(run, saga, truth, now)
    yield from _calls_of_handlers(run, truth)
    yield from _in_flight(run)
    yield from _unexplained_flags(run, truth)


def _one_effect(run: RunState, facts: list[Fact], truth: Truth) -> Iterator[str]:
    for fact in facts:
        if max(fact.done, fact.undone) > 1:
            yield f"{'' if fact.done > 1 else 'undo '}{fact.name} took effect twice"
        if fact.step.kind is Kind.CHILD:
            statuses = [child.head.status for child in truth.children(run, fact.name)]
            if len(statuses) - statuses.count(Status.COMPENSATED) > 1:
                yield f"{fact.name} has two children that have not rolled back"
    for name, step, _, _ in planned(run):  # A kept step that failed after its effect is not among the facts.
        effects = truth.history.ledger.effects_for.get((run.origin.id, name, DO), ()) if step.keep else ()
        if len(effects) > 1:
            yield f"{name} took effect twice, under two keys"


def _in_order(run: RunState, facts: list[Fact]) -> Iterator[str]:
    if reached := [fact for fact in facts if fact.done or (fact.name, DO) in run.calls]:
        for fact in facts:
            if fact.group < reached[-1].group and not fact.is_passed:
                yield f"{reached[-1].name} was begun before the earlier step {fact.name} had ended"


def _stands(fact: Fact) -> bool:
    return fact.done > fact.undone and fact.step.kind not in LOCAL and not fact.step.keep


def _rollback(run: RunState, facts: list[Fact]) -> Iterator[str]:
    for place, fact in enumerate(facts):
        if run.head.direction is UNDO and fact.step.irreversible and fact.done:
            yield f"it rolls back, though the irreversible step {fact.name} is done"
        if fact.undone or (fact.name, UNDO) in run.calls:
            if not fact.done:
                yield f"{fact.name} was compensated, though it had not been done"
            for later in filter(_stands, facts[place + 1 :]):
                yield f"{fact.name} was compensated while the later step {later.name} stood"


def _true_beliefs(run: RunState, facts: list[Fact], truth: Truth) -> Iterator[str]:
    # A hop that shows a stop is out of date once the orchestrator has retried the step.
    is_current = run is truth.history.runs.get(run.origin.id) or run.head.status is not Status.STOPPED
    for fact in facts:
        for direction, happened in ((DO, fact.done), (UNDO, fact.undone)):
            outcome = call.outcome if (call := run.calls.get((fact.name, direction))) else None
            if (is_current and outcome in NOT_DONE) if happened else outcome is Outcome.DONE:
                what = fact.name if direction is DO else f"undo {fact.name}"
                yield f"{what} is recorded as {outcome}, but it {'took' if happened else 'never took'} effect"


def _true_ending(run: RunState, facts: list[Fact], truth: Truth) -> Iterator[str]:
    if (status := run.head.status) not in (Status.COMPLETED, Status.COMPENSATED):
        return
    for fact in facts:
        name, step = fact.name, fact.step
        if status is Status.COMPENSATED and _stands(fact):
            yield f"it is compensated, but {name} took effect and was not undone"
        if status is Status.COMPLETED and (fact.undone or not fact.is_passed):
            yield f"it is completed, but {name} {'was compensated' if fact.undone else 'never took effect'}"
        if step.kind is Kind.STEP and fact.done and not run.is_done(name):
            yield f"it is {status}, and {name} took effect but is not recorded as done"
        # Every child has rolled back, except one that the parent counts as done and has kept.
        for child in truth.children(run, name):
            counts = run.is_done(name) and child is truth.current_child(run, name)
            stands = counts and (status is Status.COMPLETED or step.keep)
            if child.head.status is not (Status.COMPLETED if stands else Status.COMPENSATED):
                yield f"it is {status}, but its child {name} is {child.head.status}"


def _as_defined(run: RunState, saga: Saga[Any], truth: Truth, now: float) -> Iterator[str]:
    id, history = run.origin.id, truth.history
    for (name, direction), call in run.calls.items():
        if (step := run.origin.plan.find(name)) is None:
            yield f"it has a call of {name}, which is not in its plan"
        elif direction is UNDO:
            if step.keep or step.kind in LOCAL:
                yield f"{name} was compensated, though it {'is to be kept' if step.keep else 'has nothing to undo'}"
        elif call.outcome is Outcome.SKIPPED:
            if not (step.fan_out or saga.stages[step.name].when):
                yield f"{name} was skipped, though it has no condition"
            if any(history.ledger.calls_for.get((id, name, way)) for way in (DO, UNDO)) or truth.children(run, name):
                yield f"{name} was called, though it is skipped"
        elif call.outcome is Outcome.DONE and step.kind is Kind.SLEEP and now < run.inputs[name]:
            yield f"{name} ended before its time"
        elif call.outcome is Outcome.DONE and step.kind is Kind.WAIT:
            sent = history.signals[id, name]
            if not any(_accepts(saga.stages[name], value) for value in sent):
                yield f'it went on from "{name}", though no signal that it accepts was sent'


def _accepts(stage: Stage, value: Encoded) -> bool:
    try:
        return not (stage.require and stage.source) or bool(stage.require(stage.source.result.decode(*value)))
    except Exception:
        return False


def _calls_of_handlers(run: RunState, truth: Truth) -> Iterator[str]:
    for name, direction in run.calls:
        calls = truth.history.ledger.calls_for.get((run.origin.id, name, direction), ())
        if len(calls) < 2 or (step := run.origin.plan.find(name)) is None:
            continue
        *earlier_keys, _ = dict.fromkeys(call.key for call in calls)
        changes = sum(not truth.history.has_failed(key) for key in earlier_keys)
        if changes and changes > (len(run.replaced_inputs().get(name, ())) if direction is DO else 0):
            yield f"the idempotency key of {calls[0].label} changed without a definite failure"
        allowed = step.policy(undo=direction is UNDO).retry.attempts
        if allowed and any(call.attempt > allowed for call in calls if call.role != "reconcile"):
            yield f"{calls[0].label} had more than its {allowed} attempts in one round"


def _in_flight(run: RunState) -> Iterator[str]:
    if len(flights := run.head.flights) < 2:
        return
    if run.head.direction is UNDO:
        yield f"it compensates {' and '.join(flights)} at once"
    for step, count in Counter(map(run.origin.plan.find, flights)).items():
        if step and count > (step.fan_out or 1):
            yield f"{count} items of {step.name} are in flight, and {step.fan_out or 1} may be"


def _unexplained_flags(run: RunState, truth: Truth) -> Iterator[str]:
    """A flag says that the run acted on something untrue. Only a person or an exempt step may have caused that."""
    if run.head.flags and not any(id == run.origin.id for id, _ in truth.guesses):
        exempt = [f'"{name}"' for name, step, _, _ in planned(run) if truth.is_exempt(run, name, step)]
        for flag in run.head.flags:
            is_of_abandon = run.head.status is Status.ABANDONED and "abandoned" in flag
            if not is_of_abandon and not any(name in flag for name in exempt):
                yield flag
