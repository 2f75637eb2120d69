"""The `ctx` argument that a handler receives along with its input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from sagaflow.core.definition.event_names import EventNames
from sagaflow.core.definition.events import describe_event, kinds_of
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.keys import idempotency_key
from sagaflow.core.protocol.limits import MAX_EVENTS
from sagaflow.core.protocol.messages import Command, Event, key_of
from sagaflow.core.protocol.status import Direction, Failure
from sagaflow.core.values.provenance import Provenance

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from asyncpg import Connection
    from structlog.typing import FilteringBoundLogger

State = TypeVar("State", default=Any, covariant=True)
Tx = TypeVar("Tx", default="Connection[Any]", covariant=True)


class Context(Generic[State]):
    executor: "Executor | None" = None
    """The thread on which a plain handler must run, if its transaction belongs to one."""

    def __init__(
        self,
        command: Command,
        failed_round: int,
        attempt: int,
        state: State,
        log: "FilteringBoundLogger",
        heartbeat: Callable[[], None],
        clock: Callable[[], float],
        event_names: EventNames,
    ) -> None:
        self.run_id = command.id
        self.saga = command.saga
        self.step = command.step
        self.attempt = attempt
        """The number of this attempt. It starts again from 1 in each round, such as after an operator's retry."""
        self.state = state
        """What the participant's `lifespan` yielded."""
        self._command = command
        self._failed_round = failed_round
        self._log = log
        self._heartbeat = heartbeat
        self._clock = clock
        self._event_names = event_names
        self._emits = 0
        self.emitted: list[Event] = []
        self.provenance = Provenance()

    @property
    def idempotency_key(self) -> str:
        """A UUID to pass to external services. It stays the same on every retry, until the step raises `Failed`."""
        return idempotency_key(key_of(self._command), self._failed_round)

    @property
    def action_key(self) -> str:
        """The idempotency key that the step's action used. It is available only in a compensation."""
        if self._command.action_key is None:
            raise AttributeError("Only a compensation has ctx.action_key. Use ctx.idempotency_key here.")
        return self._command.action_key

    @property
    def failure(self) -> Failure:
        """What began the rollback: its step, code and message. It is available only in a compensation."""
        if self._command.direction is not Direction.UNDO:
            raise AttributeError("Only a compensation has ctx.failure, because only a rollback has a cause.")
        return self._command.failure or Failure("", "unknown", "the command does not say why the run rolls back")

    @property
    def correlation_id(self) -> str:
        """The id of the original run that led to this call, directly or through child runs and events."""
        return self._command.correlation_id or self.run_id

    @property
    def context(self) -> Mapping[str, str]:
        """The values that the caller passed to `start`, such as a tenant or a request id.

        sagaflow does not verify them, so they are no proof of the caller's identity or rights.
        """
        return MappingProxyType(self._command.context or {})

    @property
    def event_id(self) -> str | None:
        """The id of the event being handled, which is the same on every delivery. None outside a subscriber."""
        return self._command.event.id if self._command.event else None

    @property
    def causation_id(self) -> str | None:
        """The id of whatever caused the event being handled. None outside a subscriber."""
        return self._command.event.causation_id if self._command.event else None

    def emit(self, event: object) -> None:
        """Publish an event, if and only if this call of the handler returns and its outcome is committed."""
        _, codec = describe_event(type(event))
        (data, meta), key = codec.encode(event, self.provenance), self.idempotency_key
        if self._emits >= MAX_EVENTS:
            raise InvalidInput(f"A handler may emit {MAX_EVENTS} events, and this is one more. Put lists in them.")
        handled = self._command.event
        for kind in (kinds := kinds_of(type(event), in_reaction_to=handled.name if handled else None)):
            self._event_names.check(kind)
        self.emitted.extend(
            Event(
                name=kind.name,
                id=idempotency_key(key, self._emits),
                at=self._clock(),
                correlation_id=self.correlation_id,
                causation_id=self.event_id or key,
                trace=self._command.trace,
                context=self._command.context,
                data=data,
                data_meta=meta,
                subtypes=list(kind.subtypes) or None,
                emitted_by=self.saga if kind.subtypes and not handled else None,
                class_path=kind.class_path,
            )
            for kind in kinds
        )
        self._emits += 1

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger with the run and step bound."""
        return self._log.bind(run_id=self.run_id, step=self.step, attempt=self.attempt)

    def heartbeat(self) -> None:
        """Restart the step's deadline. This method does not block, and may be called often and from any thread."""
        self._heartbeat()

    if not TYPE_CHECKING:  # Hidden from type checkers, so that they still report `ctx.tx` as an error.

        @cached_property
        def tx(self) -> None:
            raise AttributeError("Only a transactional handler has ctx.tx. Register it with transactional=True.")


class TxContext(Context[State], Generic[State, Tx]):
    tx: Tx
    """The transaction that also holds the inbox record. Do not commit it or roll it back."""


@dataclass
class BatchContext(Generic[State, Tx]):
    tx: Tx
    """The transaction that also holds the inbox records of the whole batch."""
    state: State
    log: "FilteringBoundLogger"
    items: list[Context[State]]
    """The context of each command, in the same order, for its `run_id`, `idempotency_key` and `emit`."""
