"""Which queues each process of an app consumes. Listening, monitoring and permissions all read this one list."""

from collections.abc import Iterator
from typing import Any

from sagaflow.core.choreography.starts import first_participant
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.store.admin import QueueRow
from sagaflow.transport.topology import QueueSpec, Route, Topology


def commanded(saga: Saga[Any]) -> list[PlannedStep]:
    return [step for step in saga.plan.steps if step.kind in (Kind.STEP, Kind.ROLLBACK)]


def orchestrator_queues(app: App, topology: Topology) -> Iterator[QueueSpec]:
    for newest in app.newest_sagas():
        name, versions = newest.name, app.sagas[newest.name].values()
        contracts = [step.contract for saga in versions for step in commanded(saga)]
        follows = any(saga.plan.choreographed for saga in versions)
        for hops in (False, True) if follows else (False,):
            routes = [topology.markers(name, hops), *(topology.replies(name, contract, hops) for contract in contracts)]
            routes += [topology.repeats(name)] * hops
            yield QueueSpec("hops" if hops else "replies", None, name, tuple(dict.fromkeys(routes)))
        yield QueueSpec("requests", None, name, (topology.requests(name),))
        if not newest.plan.choreographed:
            yield from _trigger_queues(newest, None, topology)
            if follows:  # Clients that still have the choreographed version send their starts there.
                yield QueueSpec("starts", None, name, (topology.starts(name),))


def participant_queues(app: App, participant: Participant, topology: Topology) -> Iterator[QueueSpec]:
    for step in participant.steps:
        if subscription := participant.subscriptions.get(step.contract):
            route = topology.subscription(participant.name, subscription.event)
            yield QueueSpec("events", participant.name, step.contract, (route,))
        else:
            yield from _command_queues(step.contract, topology)
    for saga in app.newest_sagas():
        if first_participant(app.sagas, saga.name) == participant.name:
            yield from _starter_queues(app, saga, topology)


def step_queues(app: App, topology: Topology) -> Iterator[QueueSpec]:
    """What the participants of the app's sagas consume, whoever deploys them."""
    for saga in app.all_sagas():
        for step in commanded(saga):
            yield from _command_queues(step.contract, topology)
    for saga in app.newest_sagas():
        if saga.plan.choreographed:
            yield from _starter_queues(app, saga, topology)


def all_queues(app: App, topology: Topology) -> list[QueueSpec]:
    own = [spec for participant in app.participants.values() for spec in participant_queues(app, participant, topology)]
    return list(dict.fromkeys([*orchestrator_queues(app, topology), *step_queues(app, topology), *own]))


def subscription_route(row: QueueRow, topology: Topology) -> Route | None:
    """The route into a queue that is on record, if it is a subscription's or a trigger's. Its name has the event's."""
    if row.kind == "events" and row.owner:
        nameless = topology.subscription(row.owner, "")
    elif row.kind == "triggers":
        nameless = topology.trigger(row.subject, "")
    else:
        return None
    return nameless._replace(key=row.name.removeprefix(nameless.queue), queue=row.name)


def _command_queues(contract: str, topology: Topology) -> Iterator[QueueSpec]:
    yield QueueSpec("do", contract.partition(".")[0], contract, (topology.commands(contract, False),))
    yield QueueSpec("undo", contract.partition(".")[0], contract, (topology.commands(contract, True),))


def _starter_queues(app: App, saga: Saga[Any], topology: Topology) -> Iterator[QueueSpec]:
    first = first_participant(app.sagas, saga.name)
    yield QueueSpec("starts", first, saga.name, (topology.starts(saga.name),))
    if saga.plan.choreographed:
        yield from _trigger_queues(saga, first, topology)


def _trigger_queues(saga: Saga[Any], owner: str | None, topology: Topology) -> Iterator[QueueSpec]:
    for event in saga.triggers:
        yield QueueSpec("triggers", owner, saga.name, (topology.trigger(saga.name, event),))
