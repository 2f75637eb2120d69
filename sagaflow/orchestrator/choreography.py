"""All that an orchestrator does for choreographed runs. The rules behind it are in `core.choreography`."""

from collections.abc import Sequence

from sagaflow.core.choreography.following import Following
from sagaflow.core.choreography.starts import has_both_modes, needs_first_participant
from sagaflow.core.definition.app import App
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.messages import Envelope, Start
from sagaflow.process.environment import Environment
from sagaflow.process.triggers import defer_start
from sagaflow.transport.topology import QueueSpec, Topology

MODE = Following()
"""An orchestrator applies the engine's rules in this mode, whatever kind its runs are."""


async def find_old_start_queues(app: App, environment: Environment) -> list[QueueSpec]:
    """The start queues of sagas that used to be choreographed. Clients with such a version still send to them."""
    found = []
    for saga in app.newest_sagas():
        route = Topology(environment.namespace).starts(saga.name)
        depth = None if saga.plan.choreographed else await environment.transport.depth(route.queue)
        if depth and depth.ready is not None:
            found.append(QueueSpec("starts", None, saga.name, (route,)))
            await _check_hops_are_read(app, environment, saga.name)
    return found


async def _check_hops_are_read(app: App, environment: Environment, name: str) -> None:
    """Hops in the queue may be of runs that have no record, and only an app with a choreographed version reads them."""
    queue = Topology(environment.namespace).markers(name, hops=True).queue
    depth = None if has_both_modes(app.sagas[name]) else await environment.transport.depth(queue)
    if depth and depth.ready:
        raise DefinitionError(
            f'Saga "{name}" has choreographed runs that are not recorded yet, so a repeated start would run again. '
            f'Keep its choreographed version in the app, below the orchestrated one, until queue "{queue}" is empty.'
        )


async def pause_if_going_back(app: App, environment: Environment, starts: Sequence[Envelope]) -> None:
    """Pause if one of these starts can only be put back on the queue that it came from."""
    for start in starts:
        if isinstance(start, Start) and needs_first_participant(app.sagas, start):
            return await defer_start(start, environment.log)
