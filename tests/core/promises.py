"""The promises, as checks of every account of every run against what has really happened."""

from collections import Counter
from typing import NamedTuple

from sagaflow.core.protocol.plan import LOCAL, Kind, PlannedStep
from sagaflow.core.protocol.status import AT_REST, FINAL, MOVING, NOT_DONE, Direction, Outcome, Status
from tests.core.sagas import KEYS

DO, UNDO = Direction


class Fact(NamedTuple):
    name: str
    step: PlannedStep
    group: int
    done: bool
    undone: bool


class Auditor:
    def __init__(self, world):
        self.world, self.endings = world, {}
        self.lies = set()
        """The run and step of each guess that a person has made."""
        self.approvals = set()

    def check(self):
        for run in self.world.records():
            facts = list(self.facts(run))
            self.effects_happen_in_order(run, facts)
            self.only_done_steps_are_undone_in_reverse_and_never_past_an_irreversible_one(run, facts)
            self.what_the_run_takes_for_known_is_true(run, facts)
            self.end_states_are_honest(run, facts)
        for run in self.world.runs.values():
            self.endings_last(run)
            self.no_more_is_in_flight_than_allowed(run)
        self.locks_exclude_and_are_released()

    def planned_calls(self, run):
        """What the definition asks for. Generated conditions and lists of items are constant."""
        stages = self.world.definitions[run.origin.saga][1].stages
        for group, steps in run.origin.plan.groups.items():
            for step in steps:
                stage = stages[step.name]
                if stage.when is None or stage.when(None):
                    yield from (
                        (step.item(n), step, group) for n in range(len(stage.build(None)) if step.fan_out else 1)
                    )
                else:
                    assert not any(self.world.truths[run.origin.id, step.name, way].keys for way in Direction)

    def facts(self, run):
        """A kept step may fail with its effect standing, and a person's mistake is their own. Those are left out."""
        world, id = self.world, run.origin.id
        for name, step, group in self.planned_calls(run):
            done, undone = (len(world.truths[id, name, way].effects) for way in Direction)
            if step.kind is Kind.CHILD:
                children = self.children(run, name)
                if any(child.head.status is Status.ABANDONED for child in children):
                    continue
                assert sum(child.head.status is not Status.COMPENSATED for child in children) <= 1
                completed = [child for child in children if child.origin.id in world.completed]
                done, undone = len(completed), sum(child.head.status is Status.COMPENSATED for child in completed)
            elif step.kind is not Kind.STEP:
                assert not done
                done = any(other.is_done(name) for other in world.records() if other.origin.id == id)
                assert not (done and step.kind is Kind.WAIT) or (id, name) in self.approvals
                assert not (done and step.kind is Kind.SLEEP) or world.now >= run.inputs[name]
            if step.keep or step.kind in LOCAL:
                assert (name, UNDO) not in run.calls
            if not step.keep and (id, name) not in self.lies:
                assert max(done, undone) <= 1, "an effect happened twice"
                yield Fact(name, step, group, bool(done), bool(undone))

    def children(self, run, name):
        parents = ((child, child.origin.parent) for child in self.world.runs.values())
        return [child for child, parent in parents if parent and (parent.id, parent.step) == (run.origin.id, name)]

    def is_passed(self, run, fact):
        records = [other for other in self.world.records() if other.origin.id == run.origin.id]
        failed = any((call := other.calls.get((fact.name, DO))) and call.outcome is Outcome.FAILED for other in records)
        return fact.done or (failed and fact.step.on_failure == "continue")

    def effects_happen_in_order(self, run, facts):
        reached = max((fact.group for fact in facts if fact.done or (fact.name, DO) in run.calls), default=0)
        assert all(self.is_passed(run, fact) for fact in facts if fact.group < reached)

    def only_done_steps_are_undone_in_reverse_and_never_past_an_irreversible_one(self, run, facts):
        if run.head.direction is UNDO:
            assert not any(fact.step.irreversible and fact.done for fact in facts)
        for place, fact in enumerate(facts):
            if fact.undone or (fact.name, UNDO) in run.calls:
                assert fact.done
                assert all(later.done == later.undone for later in facts[place + 1 :] if later.step.kind not in LOCAL)

    def what_the_run_takes_for_known_is_true(self, run, facts):
        is_current = run is self.world.runs.get(run.origin.id) or run.head.status is not Status.STOPPED
        for fact in facts:
            for way, happened in ((DO, fact.done), (UNDO, fact.undone)):
                outcome = (call := run.calls.get((fact.name, way))) and call.outcome
                assert happened or outcome is not Outcome.DONE
                assert not (happened and outcome in NOT_DONE and is_current)
        if not any(id == run.origin.id for id, _ in self.lies):
            assert all("abandoned" in flag or self.blames_a_kept_step(run, flag) for flag in run.head.flags)

    def blames_a_kept_step(self, run, flag):
        return any(step.keep and f'"{step.name}' in flag for step in run.origin.plan.steps)

    def end_states_are_honest(self, run, facts):
        if run.head.status is Status.COMPLETED:
            assert all(self.is_passed(run, fact) and not fact.undone for fact in facts)
        if run.head.status is Status.COMPENSATED:
            assert all(fact.done == fact.undone for fact in facts if fact.step.kind not in LOCAL)
        if run.head.status in (Status.COMPLETED, Status.COMPENSATED):
            assert all(child.head.status in FINAL for fact in facts for child in self.children(run, fact.name))

    def endings_last(self, run):
        """Except that a completed child is undone with its parent."""
        id, status = run.origin.id, run.head.status
        if (ending := self.endings.get(id, status)) is not status:
            parent = run.origin.parent
            assert ending is Status.COMPLETED
            assert (parent.step, UNDO) in self.world.runs[parent.id].calls
            del self.endings[id]
        if status in FINAL:
            self.endings[id] = status

    def no_more_is_in_flight_than_allowed(self, run):
        steps = Counter(map(run.origin.plan.find, run.head.flights))
        assert all(count <= (step.fan_out or 1) for step, count in steps.items())
        assert run.head.direction is DO or len(run.head.flights) <= 1

    def locks_exclude_and_are_released(self):
        holders = Counter()
        for id, run in self.world.runs.items():
            head, lines = run.head, self.world.lines.limits_of(id)
            assert head.status not in FINAL or not lines
            assert head.status is not Status.STOPPED or not any(lines)
            has_begun = any(run.origin.plan.find(name).kind is not Kind.ROLLBACK for name, _ in run.calls)
            if has_begun and head.status not in FINAL and not run.origin.parent:
                goes_forward = head.status is Status.RUNNING and not head.cause
                limits = [rule.limit for rule in self.world.saga.locks if rule.limit is None or goes_forward]
                holders.update((key, limit) for key in KEYS[run.origin.input["n"]] for limit in limits)
        assert all(count <= (limit or 1) for (_, limit), count in holders.items())

    def whatever_has_not_ended_waits_for_a_person(self):
        """To be checked once everything has come to rest."""
        for id, run in self.world.runs.items():
            head = run.head
            if head.status is Status.PENDING:
                assert self.world.lines.limits_of(id)
                assert not self.world.lines.is_at_the_front(id, head.queued)
            if head.status in MOVING:
                assert head.flights
                for name in head.flights:
                    step = run.origin.plan.find(name)
                    is_moving = any(child.head.status not in AT_REST for child in self.children(run, name))
                    assert is_moving or (step.kind is Kind.WAIT and not step.timeout and not run.inputs.get(name))
            if head.status is Status.STOPPED and head.failure.code == "child_stopped":
                assert any(child.head.status is Status.STOPPED for child in self.children(run, head.failure.step))
