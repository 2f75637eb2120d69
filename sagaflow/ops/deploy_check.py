"""Says what deploying an app would do to the runs that have not ended."""

import re
import sys
from collections.abc import AsyncIterator

from sagaflow.core.definition.app import App
from sagaflow.core.definition.stored_values import find_misfits, may_undo
from sagaflow.core.definition.versions import MisfitRuns, Version, compare
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import FINAL, Direction
from sagaflow.ops.runs import load_each
from sagaflow.process.versions import find_orchestrated
from sagaflow.store.runs import Filter, RunStore

MAX_PROBLEMS = 20
"""For each version. A validator's message may quote its value, and so differ for every run."""
EXAMPLES = 3


async def check_deploy(store: RunStore, app: App) -> list[Version]:
    """An entry for each version of the app's sagas, and for any other whose data the app's handlers would refuse."""
    live = await store.live()
    versions = {(one.saga, one.version): one for one in compare(app, live, await find_orchestrated(app, store))}
    async for run in _with_done_children(store, await store.find(Filter(live=True), sys.maxsize)):
        for problem in sorted({re.sub(r"\.\d+(?=[.:])", ".*", problem) for problem in find_misfits(app, run)}):
            key = run.origin.saga, run.origin.version
            if key not in versions:
                versions[key] = Version(*key, sum(one.runs for one in live if one[:2] == key), "elsewhere")
            _count(versions[key].misfits, problem, run.origin.id)
    return [versions[key] for key in sorted(versions)]


async def _with_done_children(store: RunStore, ids: list[str]) -> AsyncIterator[RunState]:
    """A child that has completed is rolled back if its parent is, so its compensations may still read its data."""
    are_children = False
    while ids:
        children = []
        async for run in load_each(store, ids):
            if not run.damage and (not are_children or run.head.status in FINAL):
                yield run
                children += _undoable_children(run)
        ids, are_children = children, True


def _undoable_children(run: RunState) -> list[str]:
    return [
        run.child_id(name)
        for step in run.origin.plan.steps
        if step.kind is Kind.CHILD and may_undo(run, step)
        for name in run.names(step)
        if run.is_done(name) and not run.is_done(name, Direction.UNDO)
    ]


def _count(misfits: list[MisfitRuns], problem: str, id: str) -> None:
    found = next((one for one in misfits if one.problem == problem), None)
    if found is None and len(misfits) < MAX_PROBLEMS:
        misfits.append(found := MisfitRuns(problem))
    if found:
        found.runs += 1
        found.examples += [id] if len(found.examples) < EXAMPLES else []
