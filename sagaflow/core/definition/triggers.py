"""Converts an event into a command for a subscriber, or into the start of a run that the event triggers."""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from sagaflow.core.definition.participant import Subscription
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.limits import Line
from sagaflow.core.protocol.messages import Command, Event, Start
from sagaflow.core.protocol.status import Direction
from sagaflow.core.values.intake import from_model
from sagaflow.core.values.provenance import Provenance
from sagaflow.core.values.readers import Checks

_ID = TypeAdapter(Line)


def command_for(subscription: Subscription, event: Event) -> Command:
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
    trigger, provenance = saga.triggers[event.name], Provenance()
    value = trigger.codec.decode(event.data, event.data_meta, Checks.TIMELESS, provenance)
    if trigger.when and not trigger.when(value):
        return None
    input = from_model(saga.input.encode(trigger.build(value), provenance))
    return Start(
        saga=saga.name,
        id=_ID.validate_python(trigger.id(value)) if trigger.id else f"{saga.name}/{event.id}",
        version=saga.version,
        input=input.data,
        input_meta=input.meta,
        choreographed=bool(saga.plan.choreographed),
        correlation_id=event.correlation_id,
        causation_id=event.id,
        trace=event.trace,
        context=event.context,
    )
