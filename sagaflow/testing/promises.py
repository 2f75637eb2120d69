"""The framework's own promises, checked against what handlers really did."""

from collections.abc import Iterator, Sequence
from typing import Any

from sagaflow.core.plan import Plan
from sagaflow.core.state import FINAL, Reason, Status
from sagaflow.core.view import Run
from sagaflow.testing.calls import Call


def broken_promises(run: Run[Any], plan: Plan, effects: Sequence[Call]) -> Iterator[str]:
    steps = {step.name: step for step in plan.steps}
    done: list[str] = []
    undone: list[str] = []
    for call in (call for call in effects if call.run_id == run.id):
        undo = call.role == "compensation"
        if call.step in (undone if undo else done):
            yield f"{call.label} took effect twice, {'in two transactions' if call.transactional else 'under two keys'}"
        elif undo and call.step not in done:
            yield f"{call.step} was compensated, though it had not been done"
        elif undo and (
            later := [s for s in done[done.index(call.step) + 1 :] if s not in undone and not steps[s].keep]
        ):
            yield f"{call.step} was compensated while the later step {later[-1]} stood"
        elif not undo and undone:
            yield f"{call.step} took effect after the rollback had begun"
        (undone if undo else done).append(call.step)

    if run.status is Status.COMPLETED and (done != list(steps) or undone):
        yield f"it is completed, but what took effect is {done} and what was undone is {undone}"
    if run.status is Status.COMPENSATED and (standing := [s for s in done if s not in undone and not steps[s].keep]):
        yield f"it is compensated, but {' and '.join(standing)} took effect and was not undone"
    # A step that fails for good after the pivot leaves its run stopped, by design.
    if run.status not in FINAL and run.reason is not Reason.FAILED:
        why = f" ({run.reason} at {run.failure.step}: {run.failure.message})" if run.reason and run.failure else ""
        yield f"it stays {run.status}{why}, though the faults are over and a person has retried it"
    yield from run.flags
