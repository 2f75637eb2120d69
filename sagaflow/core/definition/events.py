"""Typed events. Any pydantic model can be an event.

The event's name is the model's `event_name` class variable if it has one, and otherwise the name of the class.
A subclass does not inherit the name. Its events are published under its own name and under that of each base.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import NAME, check_name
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


_RUN_EVENTS = {kind.__name__: kind for kind in (RunCompleted, RunCompensated, RunAbandoned, RunStopped)}
MAX_NAME = 60


class EventKind(NamedTuple):
    """One of the names under which the events of a class are published."""

    name: str
    owner: type | None
    """The class that the name was taken from. None if an `event_name` gave it, since any class may share that."""
    subtypes: tuple[str, ...]
    """The names of the same event that belong to subclasses of this kind, nearest to the event's own class first."""

    @property
    def class_path(self) -> str | None:
        return f"{self.owner.__module__}.{self.owner.__qualname__}"[-200:] if self.owner else None


def describe_event(model: Any) -> tuple[str, Codec[Any]]:
    """The event's own name on the wire, and its codec."""
    if not _is_event(model):
        raise DefinitionError(f"{model!r} is not a kind of event. Use a pydantic model, such as RunStopped.")
    return _describe(model)


@lru_cache(1024)
def _describe(model: Any) -> tuple[str, Codec[Any]]:
    if model.__pydantic_generic_metadata__["origin"] and not _is_named(model):
        raise DefinitionError(
            f"{model.__name__} has type arguments, so its name cannot name an event. "
            f"Use a subclass of it, as in `class MyEvent({model.__name__}): ...`."
        )
    name = check_name("kind of event", _name(model))
    if len(name) > MAX_NAME:
        raise DefinitionError(f'The event name "{name}" is over {MAX_NAME} characters. Set a shorter `event_name`.')
    _check_apart_from_runs(model)
    return name, Codec(model, f'Event "{name}"')


def _check_apart_from_runs(model: type) -> None:
    """Only runs publish their events, so a class that resembles one must say whether it is that event."""
    builtin = _name(next((base for base in model.__mro__ if _is_named(base) or _name(base) in _RUN_EVENTS), model))
    if builtin not in _RUN_EVENTS:
        return
    if _name(model) != builtin or not (_is_named(model) or issubclass(model, _RUN_EVENTS[builtin])):
        raise DefinitionError(
            f"{model.__module__}.{model.__qualname__} could be taken for sagaflow's {builtin}, which runs publish. "
            f'To receive that event as this class, add `event_name: ClassVar[str] = "{builtin}"` to it. '
            "If it is an event of your own, give it another `event_name`."
        )


def kinds_of(model: Any, *, in_reaction_to: str | None = None) -> list[EventKind]:
    """The event's own name, and then the name of each base that someone could subscribe to.

    A subscriber may emit a subclass of the event that it is handling. That event's name and those of its bases are then
    left out, or the subscriber would be called with its own event for ever.
    """
    own, *bases = _kinds_of(model)
    if own.name == in_reaction_to:
        return [own, *bases]
    return [own, *(base for base in bases if in_reaction_to not in (base.name, *base.subtypes))]


@lru_cache(1024)
def _kinds_of(model: type) -> tuple[EventKind, ...]:
    own, _ = describe_event(model)
    classes: dict[str, list[type]] = {}
    for base in filter(_is_event, model.__mro__):
        name = _name(base)
        is_valid = isinstance(name, str) and len(name) <= MAX_NAME and re.fullmatch(NAME, name)
        if name == own or (is_valid and name not in _RUN_EVENTS):
            classes.setdefault(name, []).append(base)
    kinds: list[EventKind] = []
    for name, namesakes in classes.items():
        # A subclass that keeps the name of its base is the same event, so the name belongs to the base.
        root = namesakes[-1]
        subtypes = tuple(kind.name for kind in kinds if issubclass(classes[kind.name][0], root))
        is_shared = name in _RUN_EVENTS or any(map(_is_named, namesakes))
        kinds.append(EventKind(name, None if is_shared else root, subtypes))
    return tuple(kinds)


def _is_event(model: object) -> bool:
    return isinstance(model, type) and issubclass(model, BaseModel) and model not in (BaseModel, RootModel, RunEvent)


def _is_named(model: type) -> bool:
    return vars(model).get("event_name") is not None


def _name(model: type) -> Any:
    return vars(model).get("event_name", model.__name__)
