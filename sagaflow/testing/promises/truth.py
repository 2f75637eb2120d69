"""What really became of each step of a run."""

from collections.abc import Iterator
from typing import NamedTuple

from sagaflow.core.protocol.keys import child_id
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import Direction, Outcome, Status
from sagaflow.testing.simulator.history import History

DO, UNDO = Direction.DO, Direction.UNDO


class Planned(NamedTuple):
    """One step of a run, or one item of a fan-out."""

    name: str
    step: PlannedStep
    group: int
    """The position of the first step of its parallel group."""
    order: tuple[int, int]
    """The position of its step, and the number of its item."""


class Fact(NamedTuple):
    name: str
    step: PlannedStep
    group: int
    done: int
    """How many times it took effect. A wait, a sleep or an `on_rollback` counts once the run has passed it."""
    undone: int
    is_passed: bool
    """Whether the run may go on from it: it is done, or skipped, or it failed and is allowed to."""


def planned(run: RunState) -> Iterator[Planned]:
    for first, group in run.origin.plan.groups.items():
        for position, step in enumerate(group, first):
            for item, name in enumerate(run.names(step)):
                yield Planned(name, step, first, (position, item))


class Truth:
    def __init__(self, history: History) -> None:
        self.history = history
        self.guesses: set[tuple[str, str]] = set()
        """The run's id and the step of each `resolve` that may be untrue."""

    def accounts(self, id: str) -> list[RunState]:
        """The orchestrator's record of the run, and a choreography's furthest hop. Either may be behind the other."""
        return [run for run in (self.history.runs.get(id), self.history.hops.get(id)) if run]

    def children(self, run: RunState, name: str) -> list[RunState]:
        """Every child that the step has had. A retry replaces a child that has rolled back."""
        return [self.history.runs[id] for id in self.history.children.get((run.origin.id, name), ())]

    def current_child(self, run: RunState, name: str) -> RunState | None:
        call = run.calls.get((name, DO))
        return self.history.runs.get(child_id(run.origin.id, run.origin.uid, name, call.failed_round)) if call else None

    def is_exempt(self, run: RunState, name: str, step: PlannedStep) -> bool:
        """Nothing is promised of a step that a person guessed at, or whose child they abandoned.

        The same goes for a `keep` step that has had an effect and then failed, except that it has no second effect.
        """
        if (run.origin.id, name) in self.guesses:
            return True
        if step.kind is Kind.CHILD:
            return any(child.head.status is Status.ABANDONED for child in self.children(run, name))
        effects = self.history.ledger.effects_for.get((run.origin.id, name, DO), ()) if step.keep else ()
        return any(self.history.has_failed(call.key) for call in effects)

    def facts(self, run: RunState) -> list[Fact]:
        """One for each step that is not exempt, in the order of the definition."""
        id, effects, accounts = run.origin.id, self.history.ledger.effects_for, self.accounts(run.origin.id)
        facts = []
        for name, step, group, _ in planned(run):
            if self.is_exempt(run, name, step):
                continue
            outcomes = [call.outcome for account in accounts if (call := account.calls.get((name, DO)))]
            done, undone = len(effects.get((id, name, DO), ())), len(effects.get((id, name, UNDO), ()))
            if step.kind is Kind.CHILD:
                completed = [c for c in self.children(run, name) if Status.COMPLETED in self.history.rests[c.origin.id]]
                done, undone = len(completed), sum(child.head.status is Status.COMPENSATED for child in completed)
            elif step.kind is not Kind.STEP:
                done += Outcome.DONE in outcomes
            is_excused = Outcome.SKIPPED in outcomes or (Outcome.FAILED in outcomes and step.on_failure == "continue")
            facts.append(Fact(name, step, group, done, undone, bool(done) or is_excused))
        return facts
