"""The signatures that handlers may have. Only type checkers use them."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, overload

from sagaflow.core.definition.context import BatchContext, Context, TxContext
from sagaflow.core.protocol.errors import Failed, TryAgain

In = TypeVar("In")
Out = TypeVar("Out")
State = TypeVar("State")
Tx = TypeVar("Tx")

Async: TypeAlias = Coroutine[Any, Any, Out]
_Act: TypeAlias = Callable[[In, Context[State]], Out]
_Undo: TypeAlias = Callable[[In, Out, Context[State]], Tx]
_TxAct: TypeAlias = Callable[[In, TxContext[State, Tx]], Async[Out]]
_TxUndo: TypeAlias = Callable[[In, Out, TxContext[State, Tx]], Async[None]]
_Batch: TypeAlias = Callable[[list[In], BatchContext[State, Tx]], Async[Sequence[Out | Failed | TryAgain]]]


class _BlockingSession(Protocol):
    def flush(self) -> None: ...


class _DjangoConnection(Protocol):
    in_atomic_block: bool


Blocking = TypeVar("Blocking", bound=_BlockingSession | _DjangoConnection)
_PlainAct: TypeAlias = Callable[[In, TxContext[State, Blocking]], Out]
_PlainUndo: TypeAlias = Callable[[In, Out, TxContext[State, Blocking]], None]


class BatchDecorator(Protocol[In, Out]):
    def __call__(self, handler: _Batch[In, State, Tx, Out], /) -> _Batch[In, State, Tx, Out]: ...


class ActionDecorator(Protocol[In, Out]):
    @overload
    def __call__(self, handler: _Act[In, State, Async[Out]], /) -> _Act[In, State, Async[Out]]: ...
    @overload
    def __call__(self, handler: _Act[In, State, Out], /) -> _Act[In, State, Out]: ...


class TxActionDecorator(Protocol[In, Out]):
    @overload
    def __call__(self, handler: _TxAct[In, State, Tx, Out], /) -> _TxAct[In, State, Tx, Out]: ...
    @overload
    def __call__(self, handler: _PlainAct[In, State, Blocking, Out], /) -> _PlainAct[In, State, Blocking, Out]: ...


class CompensationDecorator(Protocol[In, Out]):
    @overload
    def __call__(self, handler: _Undo[In, Out, State, Async[None]], /) -> _Undo[In, Out, State, Async[None]]: ...
    @overload
    def __call__(self, handler: _Undo[In, Out, State, None], /) -> _Undo[In, Out, State, None]: ...


class TxCompensationDecorator(Protocol[In, Out]):
    @overload
    def __call__(self, handler: _TxUndo[In, Out, State, Tx], /) -> _TxUndo[In, Out, State, Tx]: ...
    @overload
    def __call__(self, handler: _PlainUndo[In, Out, State, Blocking], /) -> _PlainUndo[In, Out, State, Blocking]: ...
