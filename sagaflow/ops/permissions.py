"""Generates RabbitMQ definitions that give each service only the permissions that it needs."""

import re
from dataclasses import dataclass, field
from typing import Any

from sagaflow.core.choreography.starts import first_participant
from sagaflow.core.definition.app import App
from sagaflow.process.queues import all_queues, commanded
from sagaflow.transport.declaring import Binding, Exchange, Queue, parts
from sagaflow.transport.topology import QueueSpec, Route, Topology

_RUN_EVENTS = "Run(Completed|Compensated|Abandoned|Stopped)"


@dataclass
class _Rights:
    consumes: set[str] = field(default_factory=set)
    publishes: set[Route] = field(default_factory=set)
    measures: set[str] = field(default_factory=set)
    """Other users' queues whose figures it reports. From RabbitMQ 4.2.6 that needs a right on the queue.

    It gets `write`, which is the weakest: that can neither read nor delete a queue, nor publish to it.
    """
    has_transient_queue: bool = False
    """Whether the user declares its own transient queue, to receive answers or a choreography's `Pace` messages."""
    events: str | None = None
    """A regular expression for the names of the events that the user may publish."""


def definitions(app: App, namespace: str, vhost: str) -> dict[str, Any]:
    """Return the definitions to import into RabbitMQ. Users are omitted, or an import would reset their passwords."""
    topology = Topology(namespace)
    specs, answers, events = all_queues(app, topology), topology.answers("any"), topology.events("any")
    rights = _rights(app, topology, specs)
    routes = [*(route for spec in specs for route in spec.routes), answers, events, topology.dead]
    routes += [route._replace(queue="") for own in rights.values() for route in own.publishes]
    needed = list(dict.fromkeys(parts(routes, topology.dead)))
    common = {"vhost": vhost, "durable": True, "auto_delete": False}
    address = re.escape(answers.queue.removesuffix("any")) + ".+"

    def pattern(names: set[str], *more: str) -> str:
        return f"^({'|'.join([*map(re.escape, sorted(names)), *more])})$" if names or more else "^$"

    permissions = []
    for user, own in rights.items():
        transient = [address] * own.has_transient_queue
        permissions.append(
            {
                "user": f"{namespace}.{user}",
                "vhost": vhost,
                "configure": pattern(set(), *transient),
                "write": pattern({route.exchange for route in own.publishes} | own.measures, *transient),
                "read": pattern(own.consumes | ({answers.exchange} if transient else set()), *transient),
            }
        )
    everything = f"^{re.escape(namespace)}\\."
    permissions.append(
        {"user": f"{namespace}.operator", "vhost": vhost, **dict.fromkeys(("configure", "write", "read"), everything)}
    )
    return {
        "exchanges": [
            {"name": p.name, "type": p.type, **common, "arguments": {}} for p in needed if isinstance(p, Exchange)
        ],
        "queues": [{"name": p.name, **common, "arguments": dict(p.arguments)} for p in needed if isinstance(p, Queue)],
        "bindings": [
            {
                "vhost": vhost,
                "source": p.exchange,
                "routing_key": p.key,
                "destination": p.queue,
                "destination_type": "queue",
                "arguments": {},
            }
            for p in needed
            if isinstance(p, Binding)
        ],
        "permissions": permissions,
        "topic_permissions": [
            {
                "user": f"{namespace}.{user}",
                "vhost": vhost,
                "exchange": events.exchange,
                "write": own.events,
                "read": "^$",
            }
            for user, own in rights.items()
            if own.events
        ],
    }


def _rights(app: App, topology: Topology, specs: list[QueueSpec]) -> dict[str, _Rights]:
    shared = {topology.dead, topology.events("any")}
    orchestrator = _Rights(publishes={*shared, topology.answers("any")}, events=f"^{_RUN_EVENTS}$")
    client = _Rights(has_transient_queue=True)
    services: dict[str, _Rights] = {}
    for spec in specs:
        if spec.owner is None:
            own = orchestrator
        else:
            orchestrator.measures.add(spec.routes[0].queue)
            replies = topology.replies("any", f"{spec.owner}.any")
            own = services.setdefault(spec.owner, _Rights(publishes={*shared, replies}, events=f"^(?!{_RUN_EVENTS}$)"))
        own.consumes.add(spec.routes[0].queue)
    for saga in app.all_sagas():
        commands = {topology.commands(step.contract, False) for step in commanded(saga)}
        start_routes = {topology.requests(saga.name), *[topology.starts(saga.name)] * bool(saga.plan.choreographed)}
        client.publishes |= start_routes
        orchestrator.publishes |= {topology.markers(saga.name), *commands, *start_routes}
        if saga.plan.choreographed and (first := first_participant(app.sagas, saga.name)):
            # A choreography needs wider permissions, because its participants send commands to each other, answer
            # clients and publish the run's events.
            for step in commanded(saga):
                own = services[step.contract.partition(".")[0]]
                own.publishes |= {*commands, topology.answers("any")}
                own.has_transient_queue, own.events = True, ".*"
            is_mixed = not all(version.plan.choreographed for version in app.sagas[saga.name].values())
            services[first].publishes |= start_routes if is_mixed else {topology.starts(saga.name)}
    owners = {"orchestrator": orchestrator, "client": client} if app.sagas else {}
    return owners | {f"service.{name}": own for name, own in sorted(services.items())}
