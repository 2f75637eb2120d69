"""The promises about locks. Who holds one is judged by what runs do, and not by what their heads claim to hold."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator

from sagaflow.core.protocol.head import Lock
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import AT_REST, FINAL, Direction, Status
from sagaflow.store.runs import RunStore
from sagaflow.store.sql.locks import line_of
from sagaflow.testing.simulator.history import History


def exclude(runs: Collection[RunState]) -> Iterator[str]:
    """At every moment, no lock has more users than it has room for, and no run keeps one that it must give up."""
    users: dict[str, list[tuple[str, Lock]]] = defaultdict(list)
    for run in runs:
        for lock in run.head.wanted or ():
            if _relies_on(run, lock):
                users[line_of(lock)].append((run.origin.id, lock))
        for lock in run.head.locks or ():
            if _must_release(run, lock):
                yield _unreleased(run, lock)
    for found in users.values():
        if len(found) > (room := max(lock.limit or 1 for _, lock in found)):
            ids = " and ".join(id for id, _ in found)
            yield f'{ids} hold the lock "{found[0][1].key}" at once, and it has room for {room}'


def _relies_on(run: RunState, lock: Lock) -> bool:
    head = run.head
    steps = (step for step in run.origin.plan.steps if step.kind is not Kind.ROLLBACK)
    if head.status in FINAL or not any((run.names(step)[0], Direction.DO) in run.calls for step in steps):
        return False
    # A stopped run gives up its slots, and needs none to roll back.
    return lock.limit is None or (head.status is Status.RUNNING and not head.cause)


def _must_release(run: RunState, lock: Lock) -> bool:
    """An abandoned run may wait for news of its children. `are_passed_on` checks that it does not wait for ever."""
    if run.head.status is Status.ABANDONED:
        return not any(step.kind is Kind.CHILD for step in run.origin.plan.steps)
    return run.head.status in FINAL or (run.head.status is Status.STOPPED and lock.limit is not None)


def outlast_children(history: History) -> Iterator[str]:
    for id, other in history.unguarded:
        yield f"{id} was abandoned, and released its locks while its descendant {other} was still running"


def _unreleased(run: RunState, lock: Lock) -> str:
    return f'{run.origin.id} is {run.head.status}, and has not released the lock "{lock.key}"'


async def are_passed_on(history: History, store: RunStore) -> AsyncIterator[str]:
    """At rest, the store's lock table has no run that is finished with a lock, and none that waits for no reason."""
    for run in history.runs.values():
        id = run.origin.id
        is_over = run.head.status in FINAL and all(one.head.status in AT_REST for one in history.descendants(run))
        has_to_wait = False
        for lock in run.head.wanted or ():
            holders, ahead = await store.line(id, lock)
            has_to_wait |= ahead >= (lock.limit or 1)
            if id in holders and (is_over or _must_release(run, lock)):
                yield _unreleased(run, lock)
        if run.head.queued is not None and not has_to_wait:
            yield f"{id} stays pending, though no other run is ahead of it for its locks"
