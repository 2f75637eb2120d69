"""Converts an event into a command for a subscriber, or into the start of a run that the event triggers."""

from collections.abc import Container
from typing import Any

from msgspec.structs import replace

from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import as_line
from sagaflow.core.protocol.messages import Command, Event, Start
from sagaflow.core.protocol.status import Direction
from sagaflow.core.values.intake import from_model
from sagaflow.core.values.provenance import Provenance
from sagaflow.core.values.readers import Checks


def _most_specific(event: Event, taken: Container[str]) -> Event:
    """Rename a base class's copy of an event to the most specific of its names that the receiver takes.

    A receiver that takes several of the names gets a copy for each. They now agree, so all but one are dropped as
    duplicates. Dropping this copy instead would lose an event that was published before the other queue existed.
    """
    for index, name in enumerate(subtypes := event.subtypes or []):
        if name in taken:
            return replace(event, name=name, subtypes=subtypes[:index] or None, class_path=None)
    return event


def command_for(participant: Participant, event: Event) -> Command:
    subscriptions = {one.event: one for one in participant.subscriptions.values()}
    event = _most_specific(event, subscriptions)
    subscription = subscriptions[event.name]
    return Command(
        saga=event.name,
        id=event.correlation_id,
        uid=event.id,
        contract=subscription.contract,
        step=subscription.contract,
        direction=Direction.DO,
        round=event.round,
        sent_at=event.at,
        deadline=subscription.policy.deadline,
        retry=subscription.policy.retry,
        keep=True,
        input=event.data,
        input_meta=event.data_meta,
        trace=event.trace,
        context=event.context,
        event=replace(event, data=None, data_meta=None),
    )


def start_for(saga: Saga[Any], event: Event) -> Start | None:
    """Return the start message that the event triggers, or None if the trigger's `when` rejects the event.

    Every delivery of the same event gives the same run id. Exceptions from the user's functions propagate.
    """
    event = _most_specific(event, saga.triggers)
    if event.subtypes and event.emitted_by == saga.name:
        return None  # A step has emitted a subclass of its own saga's trigger, so each run would start another.
    trigger, provenance = saga.triggers[event.name], Provenance()
    value = trigger.codec.decode(event.data, event.data_meta, Checks.TIMELESS, provenance)
    if trigger.when and not trigger.when(value):
        return None
    input = from_model(saga.input.encode(trigger.build(value), provenance))
    given = trigger.id(value) if trigger.id else f"{saga.name}/{event.id}"
    if (id := as_line(given)) is None:
        raise InvalidInput(f"{given!r:.200} cannot be a run's id. Give text of 1 to 200 characters on one line.")
    return Start(
        saga=saga.name,
        id=id,
        version=saga.version,
        input=input.data,
        input_meta=input.meta,
        choreographed=bool(saga.plan.choreographed),
        correlation_id=event.correlation_id,
        causation_id=event.id,
        trace=event.trace,
        context=event.context,
    )
