"""A service's handlers, and the checks on them."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, get_args, overload

from sagaflow.core.definition.events import describe_event
from sagaflow.core.definition.handler_types import (
    ActionDecorator,
    Async,
    BatchDecorator,
    CompensationDecorator,
    TxActionDecorator,
    TxCompensationDecorator,
)
from sagaflow.core.definition.step import Step
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import MAX_BATCH, PARTICIPANT, Duration, check_name, seconds
from sagaflow.core.protocol.plan import Retry, StepPolicy

In = TypeVar("In")
Out = TypeVar("Out")

Lifespan: TypeAlias = Callable[
    [], AbstractAsyncContextManager[Any] | AbstractContextManager[Any] | AsyncIterator[Any] | Iterator[Any]
]
FailsOn: TypeAlias = type[Exception] | tuple[type[Exception], ...]
HandlerRole: TypeAlias = Literal["action", "compensation", "reconcile"]
Isolation: TypeAlias = Literal["read_committed", "repeatable_read", "serializable"]


class OwnDatabase(Protocol):
    """A service's own database, as `django()` or `sqlalchemy(sessions)` gives it. `store.service` has the rest."""

    is_async: bool

    def transaction(
        self, *, isolation: Isolation | None = None, busy: Sequence[int] = ()
    ) -> AbstractAsyncContextManager[Any]: ...

    def takes_snapshot(self, isolation: Isolation | None) -> bool: ...


@dataclass(frozen=True)
class Handler:
    step: Step[Any, Any]
    role: HandlerRole
    function: Callable[..., Any]
    is_async: bool
    transactional: bool
    fails_on: FailsOn
    batch: int | None = None
    """The largest number of commands that a batch handler receives in one call. None for other handlers."""
    isolation: Isolation | None = None
    """None leaves the level to the database."""


@dataclass(frozen=True)
class Subscription:
    event: str
    contract: str
    """The step name under which the subscriber's handler is registered and its inbox records are stored."""
    policy: StepPolicy


class Participant:
    """A service that takes part in sagas, with the handlers for its steps.

    lifespan: entered when its worker starts. What it yields is `ctx.state`.
    setup: called before that with a transaction, one worker at a time, to create the service's own tables.
    db: `django()` or `sqlalchemy(sessions)`, to keep the inbox in the service's own database and transactions.
    """

    def __init__(
        self,
        name: str,
        *,
        lifespan: Lifespan | None = None,
        setup: Callable[[Any], Async[None]] | None = None,
        db: OwnDatabase | None = None,
    ) -> None:
        self.name = check_name("participant", name, PARTICIPANT)
        if lifespan is not None and not callable(lifespan):
            raise self._error("lifespan is not a function. Pass the function itself, without calling it.")
        if setup is not None and not inspect.iscoroutinefunction(setup):
            raise self._error("setup is not an async function. Write it as `async def setup(tx)`.")
        self.lifespan = lifespan
        if db is not None and not hasattr(db, "is_async"):
            raise self._error(
                "db is not wrapped. Write db=sqlalchemy(sessions), from sagaflow.sqlalchemy, "
                "or db=django(), from sagaflow.django."
            )
        self.setup = setup
        self.db = db
        self.handlers: dict[tuple[str, HandlerRole], Handler] = {}
        self.subscriptions: dict[str, Subscription] = {}
        """The participant's event subscriptions, keyed by `Subscription.contract`."""

    @property
    def steps(self) -> list[Step[Any, Any]]:
        return list({contract: handler.step for (contract, _), handler in self.handlers.items()}.values())

    @overload
    def action(
        self,
        step: Step[In, Out],
        *,
        transactional: Literal[True],
        fails_on: FailsOn = (),
        isolation: Isolation | None = None,
    ) -> TxActionDecorator[In, Out]: ...
    @overload
    def action(
        self, step: Step[In, Out], *, transactional: Literal[False] = False, fails_on: FailsOn = ()
    ) -> ActionDecorator[In, Out]: ...
    def action(
        self,
        step: Step[Any, Any],
        *,
        transactional: bool = False,
        fails_on: FailsOn = (),
        isolation: Isolation | None = None,
    ) -> Any:
        """Register `handler(cmd, ctx)`, which does the step and returns its result.

        transactional: every effect of the handler is in `ctx.tx`, so it is committed exactly once.
        fails_on: exception types that count as `Failed`.
        isolation: the level of the handler's transaction. By default it is the database's own.
        """
        return self._decorator(step, "action", transactional, fails_on, isolation)

    @overload
    def compensation(
        self,
        step: Step[In, Out],
        *,
        transactional: Literal[True],
        fails_on: FailsOn = (),
        isolation: Isolation | None = None,
    ) -> TxCompensationDecorator[In, Out]: ...
    @overload
    def compensation(
        self, step: Step[In, Out], *, transactional: Literal[False] = False, fails_on: FailsOn = ()
    ) -> CompensationDecorator[In, Out]: ...
    def compensation(
        self,
        step: Step[Any, Any],
        *,
        transactional: bool = False,
        fails_on: FailsOn = (),
        isolation: Isolation | None = None,
    ) -> Any:
        """Register `handler(cmd, result, ctx)`, which undoes a step that is known to be done."""
        return self._decorator(step, "compensation", transactional, fails_on, isolation)

    def reconcile(self, step: Step[In, Out]) -> ActionDecorator[In, Out]:
        """Register `handler(cmd, ctx)`, which finds out whether the call with `ctx.idempotency_key` took effect.

        If it did, the handler returns the step's result. If it did not, the handler must make the key unusable and
        then raise `Failed`. Any other exception leaves the outcome unknown. Finding no record of the key is not
        enough to raise `Failed`, because a paused worker may be about to use the key.
        """
        decorator: ActionDecorator[In, Out] = self._decorator(step, "reconcile", False, ())
        return decorator

    def batch(
        self, step: Step[In, Out], *, size: int = 100, fails_on: FailsOn = (), isolation: Isolation | None = None
    ) -> BatchDecorator[In, Out]:
        """Register `handler(cmds, ctx)` as the step's action, to handle all waiting commands in one transaction.

        The handler returns a result, a `Failed` or a `TryAgain` for each command. It must write nothing for a
        command that gets no result. If the handler raises, the batch is split and retried until the command that
        causes the exception is alone.
        """
        if type(size) is not int or not 0 < size <= MAX_BATCH:
            raise self._error(f"size={size!r} is not a batch size. Give a whole number from 1 to {MAX_BATCH}.")
        decorator: BatchDecorator[In, Out] = self._decorator(step, "action", True, fails_on, isolation, size)
        return decorator

    @overload
    def on(
        self,
        event: type[In],
        *,
        transactional: Literal[True],
        retry: Retry | None = None,
        deadline: Duration = 900,
        isolation: Isolation | None = None,
    ) -> TxActionDecorator[In, None]: ...
    @overload
    def on(
        self,
        event: type[In],
        *,
        transactional: Literal[False] = False,
        retry: Retry | None = None,
        deadline: Duration = 900,
    ) -> ActionDecorator[In, None]: ...
    def on(
        self,
        event: type[Any],
        *,
        transactional: bool = False,
        retry: Retry | None = None,
        deadline: Duration = 900,
        isolation: Isolation | None = None,
    ) -> Any:
        """Register `handler(event, ctx)` as a subscriber to an event.

        The subscription has its own durable queue, and the inbox filters out duplicate events as it does for a
        step's commands. If the handler raises `Failed` or uses up its attempts, the event goes to the dead-letter
        queue.
        """
        name, _ = describe_event(event)
        step = Step(f"{self.name}.on-{name}", event, None, keep="it handles an event")
        if not isinstance(retry, Retry | None):
            raise self._error(f"retry={retry!r} is not a Retry. Write it as Retry(attempts=5, delay=1).")
        policy = StepPolicy(seconds(f'The deadline for event "{name}"', deadline), (retry or Retry()).policy)
        self.subscriptions[step.contract] = Subscription(name, step.contract, policy)
        return self._decorator(step, "action", transactional, (), isolation)

    def _decorator(
        self,
        step: Step[Any, Any],
        role: HandlerRole,
        transactional: bool,
        fails_on: FailsOn,
        isolation: Isolation | None = None,
        batch: int | None = None,
    ) -> Any:
        if not isinstance(step, Step):
            raise self._error(f"@{role} takes the step that it handles, as in @{self.name}.{role}(step).")
        if step.participant != self.name:
            raise self._error(f'step "{step.contract}" belongs to "{step.participant}". Register it there.')
        kinds = tuple(fails_on) if isinstance(fails_on, tuple | list) else (fails_on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise self._error(f'step "{step.contract}" has fails_on={fails_on!r}. Give exception types.')
        if isolation is not None:
            asks = f'step "{step.contract}" has isolation={isolation!r}'
            if isolation not in get_args(Isolation):
                raise self._error(f"{asks}. Give one of {', '.join(map(repr, get_args(Isolation)))}.")
            if not transactional:
                raise self._error(f"{asks}, but no transaction. Add transactional=True.")

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
            handler = Handler(step, role, function, is_async, transactional, kinds, batch, isolation)
            self._check(handler)
            self.handlers[step.contract, role] = handler
            return function

        return register

    def _check(self, handler: Handler) -> None:
        what = f'the {handler.role} of step "{handler.step.contract}"'
        if (handler.step.contract, handler.role) in self.handlers:
            raise self._error(f"{what} is registered twice. Remove one.")
        if handler.transactional and self.db and not self.db.is_async:
            if handler.is_async or handler.batch:
                raise self._error(
                    f"{what} is async or a batch, and its transaction would block the event loop. "
                    "Make it a plain def for one command. With SQLAlchemy, you can also use an async_sessionmaker."
                )
        elif handler.transactional and not handler.is_async:
            raise self._error(
                f"{what} is a plain def, which cannot use the async transaction in ctx.tx. "
                "Make it async def, or drop transactional=True."
            )
        if inspect.isgeneratorfunction(handler.function) or inspect.isasyncgenfunction(handler.function):
            raise self._error(f"{what} is a generator, so calling it would do nothing. Use return, not yield.")
        names = ("cmd", "result", "ctx") if handler.role == "compensation" else ("cmd", "ctx")
        try:
            inspect.signature(handler.function, follow_wrapped=False).bind(*names)
        except TypeError:
            raise self._error(f"{what} has the wrong parameters. It must take ({', '.join(names)}).") from None

    def _error(self, problem: str) -> DefinitionError:
        return DefinitionError(f'Participant "{self.name}": {problem}')

    def __repr__(self) -> str:
        return f"Participant({self.name!r})"
