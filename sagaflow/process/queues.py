"""Which queues each process of an app consumes. Listening, monitoring and permissions all read this one list."""

from collections.abc import Iterator
from typing import Any

from sagaflow.core.choreography.hops import first_participant
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.plan import Kind, PlannedStep
from sagaflow.transport.topology import Feed, Topology


def commanded(saga: Saga[Any]) -> list[PlannedStep]:
    return [step for step in saga.plan.steps if step.kind in (Kind.STEP, Kind.ROLLBACK)]


def orchestrator_feeds(app: App, topology: Topology) -> Iterator[Feed]:
    for newest in app.newest_sagas():
        name, versions = newest.name, app.sagas[newest.name].values()
        contracts = [step.contract for saga in versions for step in commanded(saga)]
        follows = any(saga.plan.choreographed for saga in versions)
        for hops in (False, True) if follows else (False,):
            routes = [topology.markers(name, hops), *(topology.replies(name, contract, hops) for contract in contracts)]
            routes += [topology.repeats(name)] * hops
            yield Feed("hops" if hops else "replies", None, name, tuple(dict.fromkeys(routes)))
        yield Feed("requests", None, name, (topology.requests(name),))
        if not newest.plan.choreographed:
            yield from _trigger_feeds(newest, None, topology)
            if follows:  # Clients that still have the choreographed version send their starts there.
                yield Feed("starts", None, name, (topology.starts(name),))


def participant_feeds(app: App, participant: Participant, topology: Topology) -> Iterator[Feed]:
    for step in participant.steps:
        if subscription := participant.subscriptions.get(step.contract):
            route = topology.subscription(participant.name, subscription.event)
            yield Feed("events", participant.name, step.contract, (route,))
        else:
            yield from _command_feeds(step.contract, topology)
    for saga in app.newest_sagas():
        if first_participant(app.sagas, saga.name) == participant.name:
            yield from _starter_feeds(app, saga, topology)


def feeds_of_steps(app: App, topology: Topology) -> Iterator[Feed]:
    """What the participants of the app's sagas consume, whoever deploys them."""
    for saga in app.all_sagas():
        for step in commanded(saga):
            yield from _command_feeds(step.contract, topology)
    for saga in app.newest_sagas():
        if saga.plan.choreographed:
            yield from _starter_feeds(app, saga, topology)


def all_feeds(app: App, topology: Topology) -> list[Feed]:
    own = [feed for participant in app.participants.values() for feed in participant_feeds(app, participant, topology)]
    return list(dict.fromkeys([*orchestrator_feeds(app, topology), *feeds_of_steps(app, topology), *own]))


def _command_feeds(contract: str, topology: Topology) -> Iterator[Feed]:
    yield Feed("do", contract.partition(".")[0], contract, (topology.commands(contract, False),))
    yield Feed("undo", contract.partition(".")[0], contract, (topology.commands(contract, True),))


def _starter_feeds(app: App, saga: Saga[Any], topology: Topology) -> Iterator[Feed]:
    first = first_participant(app.sagas, saga.name)
    yield Feed("starts", first, saga.name, (topology.starts(saga.name),))
    if saga.plan.choreographed:
        yield from _trigger_feeds(saga, first, topology)


def _trigger_feeds(saga: Saga[Any], owner: str | None, topology: Topology) -> Iterator[Feed]:
    for event in saga.triggers:
        yield Feed("triggers", owner, saga.name, (topology.trigger(saga.name, event),))
