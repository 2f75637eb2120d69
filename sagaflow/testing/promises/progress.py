"""The promises that a run does not get stuck, and that it stays ended once it has ended."""

from collections.abc import Iterator

from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, FINAL, MOVING, Reason, Status
from sagaflow.store.runs import Change
from sagaflow.testing.promises.truth import UNDO, Truth


def ending_lasts(change: Change, truth: Truth) -> Iterator[str]:
    """The one exception is a completed child, which is undone when its parent rolls back."""
    before, status, parent = change.before, change.run.head.status, change.run.origin.parent
    if before and before.status in FINAL and status is not before.status:
        is_undone = parent and (parent.step, UNDO) in truth.history.runs[parent.id].calls
        if not (before.status is Status.COMPLETED and is_undone):
            yield f"it was {before.status}, and then became {status}"


def waits_for_a_person(run: RunState, truth: Truth) -> Iterator[str]:
    """At rest, a run that has not ended is stopped, or waits for a signal or for a run that is checked in its turn."""
    head = run.head

    def may_wait_for(name: str) -> bool:
        step = run.origin.plan.find(name)
        if step and step.kind is Kind.WAIT:
            return step.timeout is None and not run.inputs.get(name) and not head.cause
        return any(child.head.status not in AT_REST for child in truth.children(run, name))

    if head.status in MOVING and not (head.flights and all(map(may_wait_for, head.flights))):
        yield f"it stays {head.status}, though the faults are over and nothing more will happen"
    if head.status is Status.PENDING and head.queued is None:
        yield "it stays pending, though it is not in line for any lock"
    if head.status is Status.STOPPED and head.failure and head.failure.code == "child_stopped":
        children = truth.children(run, head.failure.step)
        if not any(child.head.status is Status.STOPPED for child in children):
            yield f"it stays stopped for its child {head.failure.step}, which is not stopped"


def is_mended(run: RunState) -> Iterator[str]:
    """After a person's remedies, a run may stay stopped only for a step that fails for good, as after the pivot."""
    head, failure = run.head, run.head.failure
    if head.status is Status.STOPPED and head.reason is not Reason.FAILED:
        why = f" ({head.reason} at {failure.step}: {failure.message})" if failure else ""
        yield f"it stays stopped{why}, though the faults are over and a person has retried it"


def goes_on_alone(hop: RunState) -> Iterator[str]:
    """A choreography ends or stops without an orchestrator, as long as the broker loses nothing."""
    if hop.head.status not in AT_REST:
        yield f"it stays {hop.head.status} with no orchestrator, because a hop was never made or never published"
