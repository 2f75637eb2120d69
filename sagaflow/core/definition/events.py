"""Typed events. Any pydantic model can be an event.

The event's name is the model's `event_name` class variable if it has one, and otherwise the name of the class.
"""

from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import check_name
from sagaflow.core.protocol.status import Failure, Reason
from sagaflow.core.values.codec import Codec


class RunEvent(BaseModel):
    saga: str
    run_id: str
    version: int
    labels: dict[str, str]
    failure: Failure | None = None


class RunCompleted(RunEvent):
    output: Any = None


class RunCompensated(RunEvent):
    pass


class RunAbandoned(RunEvent):
    pass


class RunStopped(RunEvent):
    reason: Reason


def describe_event(model: Any) -> tuple[str, Codec[Any]]:
    """The event's name on the wire, and its codec."""
    if not isinstance(model, type) or not issubclass(model, BaseModel) or model is RunEvent:
        raise DefinitionError(f"{model!r} is not a kind of event. Use a pydantic model, such as RunStopped.")
    return _describe(model)


@lru_cache(1024)
def _describe(model: Any) -> tuple[str, Codec[Any]]:
    name = check_name("kind of event", vars(model).get("event_name", model.__name__))
    if len(name) > 60:
        raise DefinitionError(f'The event name "{name}" is over 60 characters. Set a shorter `event_name`.')
    return name, Codec(model, f'Event "{name}"')
