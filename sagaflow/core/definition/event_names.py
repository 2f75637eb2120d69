"""Finds classes that share an event's name by accident, and so would reach each other's subscribers."""

from collections import defaultdict
from collections.abc import Iterable

from sagaflow.core.definition.events import EventKind, kinds_of
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.messages import Event

MAX_WARNINGS = 20
"""For each name. Class paths come from other processes, so the number that are remembered needs a bound."""


class EventNames:
    """The classes that an app subscribes to or starts on. Two of one name are refused, unless one has `event_name`."""

    def __init__(self, subscribed: Iterable[type] = ()) -> None:
        self._kinds: dict[str, EventKind] = {}
        self._paths: dict[str, set[str]] = defaultdict(set)
        for model in subscribed:
            self.check(kind := kinds_of(model)[0])
            if path := kind.class_path:
                self._kinds[kind.name] = kind
                self._paths[kind.name].add(path)

    def check(self, kind: EventKind) -> None:
        if kind.owner and (known := self._kinds.get(kind.name, kind)).owner is not kind.owner:
            raise DefinitionError(_clash(kind.name, known.class_path, kind.class_path))

    def warning_for(self, event: Event) -> str | None:
        """Say, once for each class, that an event which has arrived may be a namesake's.

        It cannot be refused. Services that share no code each declare their own class for one event, and a class may
        move to another module between two releases.
        """
        path, seen = event.class_path, self._paths[event.name]
        if path is None or path in seen or len(seen) > MAX_WARNINGS:
            return None
        other = min(seen, default=None)
        seen.add(path)
        return other and _clash(event.name, other, path)


def _clash(name: str, one: str | None, other: str | None) -> str:
    return (
        f'The classes {one} and {other} are both named "{name}", so the subscribers of each get the events of both. '
        f'If they are the same event, add `event_name: ClassVar[str] = "{name}"` to both. '
        "If they are not, give one of them another `event_name`."
    )
