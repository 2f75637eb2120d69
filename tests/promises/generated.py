"""Checks that only a state machine can make, since they need a generated saga's constant functions or are slow."""

from copy import copy

from sagaflow.core.protocol.status import Direction, Outcome
from tests.promises.sagas import KEYS


class Inspector:
    def __init__(self, world):
        self.world, self.problems, self._saved, self._unread = world, [], {}, set()
        audit, accept, on_publish = world.history.on_save, world.broker.accept, world.history.on_publish
        sent = []

        def saving(change):
            audit(change)
            self.problems += [*self._old_state_is_untouched(change.run), *self._follows_its_definition(change.run)]

        def accepting(envelope):
            sent.append(envelope)
            accept(envelope)

        def publishing(arrived):
            on_publish(arrived)
            if arrived != sent.pop():
                self.problems.append(f"{arrived} changed on the wire")

        world.history.on_save, world.broker.accept, world.history.on_publish = saving, accepting, publishing

    def _old_state_is_untouched(self, run):
        id = run.origin.id
        old, snapshot = self._saved.get(id, (None, None))
        if old and snapshot != _snapshot(old):
            yield f"the rules changed their argument, revision {old.revision} of {id}"
        self._saved[id] = run, _snapshot(run)
        self._unread.add(id)

    def _follows_its_definition(self, run):
        saga = self.world.cluster.app.sagas[run.origin.saga][1]
        for name, stage in saga.stages.items():
            step, call = run.origin.plan.find(name), run.calls.get((name, Direction.DO))
            size = 0 if stage.when and not stage.when(None) else len(stage.build(None)) if step.fan_out else 1
            if call and (call.outcome is Outcome.SKIPPED) != (size == 0):
                yield f"{name} is {call.outcome}, and should have {size} calls"
            if step.fan_out and name in run.inputs and run.size(step) != size:
                yield f"{name} has {run.size(step)} items, and should have {size}"
        has_begun = any(run.origin.plan.find(name).kind != "on_rollback" for name, _ in run.calls)
        wanted = {(key, rule.limit) for rule in saga.locks for key in KEYS[run.origin.input["n"]]}
        if has_begun and wanted != {(lock.key, lock.limit) for lock in run.head.wanted or ()}:
            yield f"{run.origin.id} wants {run.head.wanted}, and should want {wanted}"

    async def check(self):
        ids, self._unread = sorted(self._unread), set()
        for id, stored in (await self.world.cluster.runs.load(ids)).items() if ids else ():
            if stored.run != self.world.records[id]:
                self.problems.append(f"the journal of {id} does not restore it")
        return self.problems


def _snapshot(run):
    head = copy(run.head)
    head.cursors, head.flights = head.cursors.copy(), {name: copy(one) for name, one in head.flights.items()}
    return head, dict(run.inputs), {key: copy(call) for key, call in run.calls.items()}
