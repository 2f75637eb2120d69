"""What a handler is told besides its input."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from sagaflow.core.inbox import key_of
from sagaflow.core.keys import idempotency_key
from sagaflow.core.messages import Command

if TYPE_CHECKING:
    from asyncpg import Connection
    from structlog.typing import FilteringBoundLogger

State = TypeVar("State", default=Any, covariant=True)
Tx = TypeVar("Tx", default="Connection[Any]", covariant=True)


class Context(Generic[State]):
    def __init__(
        self,
        command: Command,
        failed_round: int,
        attempt: int,
        state: State,
        log: "FilteringBoundLogger",
        heartbeat: Callable[[], None],
    ) -> None:
        self.run_id = command.id
        self.saga = command.saga
        self.step = command.step
        self.attempt = attempt
        """Counts from 1 in each round."""
        self.state = state
        """What the participant's `lifespan` yielded."""
        self._command = command
        self._failed_round = failed_round
        self._log = log
        self._heartbeat = heartbeat

    @property
    def idempotency_key(self) -> str:
        """A UUID for outside services. It is the same on every repeat, until the step raises `Failed`."""
        return idempotency_key(key_of(self._command), self._failed_round)

    @property
    def action_key(self) -> str:
        """In a compensation: the idempotency key under which the action was done."""
        if self._command.action_key is None:
            raise AttributeError("Only a compensation has ctx.action_key. Use ctx.idempotency_key here.")
        return self._command.action_key

    @property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger with the run and step bound."""
        return self._log.bind(run_id=self.run_id, step=self.step, attempt=self.attempt)

    def heartbeat(self) -> None:
        """Start the step's deadline afresh. It returns at once, and may be called often, from any thread."""
        self._heartbeat()


class TxContext(Context[State], Generic[State, Tx]):
    tx: Tx
    """The transaction that also holds the inbox record. Do not commit it or roll it back."""
