"""Comparing an app's versions with the runs on record, for `check` and when a process starts."""

from collections.abc import Collection

from sagaflow.core.definition.app import App
from sagaflow.core.definition.versions import Version, compare
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.store.runs import RunStore


async def find_orchestrated(app: App, store: RunStore) -> list[tuple[str, int]]:
    """The saga and version of orchestrated runs, ended or not, whose saga is choreographed in the app."""
    if not (sagas := [saga.name for saga in app.newest_sagas() if saga.plan.choreographed]):
        return []
    origins = [stored.run.origin for stored in (await store.load(await store.sample(sagas))).values()]
    return [(origin.saga, origin.version) for origin in origins if origin.has_plan and not origin.plan.choreographed]


def refuse_changes(versions: list[Version]) -> None:
    if problems := [problem for version in versions if version.is_changed for problem in version.problems]:
        raise DefinitionError("\n".join(problems))


async def check_modes(app: App, store: RunStore, sagas: Collection[str]) -> None:
    """Refuse to record the starts of these sagas if that could repeat an orchestrated run in this database."""
    if sagas:
        refuse_changes(compare(app, (), [found for found in await find_orchestrated(app, store) if found[0] in sagas]))
