"""The framework's promises about locks. They go by what runs do, and not by what their heads claim to hold."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator

from sagaflow.core.protocol.head import Lock
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import FINAL, Direction, Status
from sagaflow.store.runs import RunStore
from sagaflow.store.sql.locks import line_of
from sagaflow.testing.promises import Runs


def overfull(runs: Iterable[RunState]) -> Iterator[str]:
    """To be asked after every change."""
    users: dict[str, list[tuple[str, Lock]]] = defaultdict(list)
    for run in runs:
        for lock in run.head.wanted or ():
            if _relies_on(run, lock):
                users[line_of(lock)].append((run.origin.id, lock))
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


async def unreleased(runs: Runs, store: RunStore) -> AsyncIterator[str]:
    """To be asked at rest."""
    for id, run in runs.items():
        holders = {lock: (await store.line(id, lock))[0] for lock in run.head.wanted or ()}
        for lock, ids in holders.items():
            if id in ids and (run.head.status in FINAL or (run.head.status is Status.STOPPED and lock.limit)):
                yield f'{id} is {run.head.status}, and has not released the lock "{lock.key}"'
        if run.head.queued is not None and not any(set(ids) - {id} for ids in holders.values()):
            yield f"{id} stays pending, though no other run holds its locks"
