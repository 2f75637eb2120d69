"""The contract between a saga and a participant, and how hard to try it."""

import copy
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Self, TypeVar, overload

from pydantic import Field

from sagaflow.core.errors import DefinitionError
from sagaflow.core.limits import PARTICIPANT, Duration, Seconds, check_name, seconds
from sagaflow.core.payload import Codec

In = TypeVar("In")
Out = TypeVar("Out")


@dataclass(frozen=True, init=False)
class Retry:
    """How a handler that raises is retried. The default is 10 attempts over about five minutes.

    The wait is `delay` after the first attempt, and grows by the factor `backoff` up to `max_delay`
    (90 seconds, or `delay` if that is longer). `attempts=None` never gives up.
    """

    delay: Seconds
    backoff: Annotated[float, Field(ge=1, le=100)]
    max_delay: Seconds
    attempts: Annotated[int, Field(ge=1)] | None = None

    def __init__(
        self,
        attempts: int | None = 10,
        *,
        delay: Duration = 1,
        backoff: float = 2,
        max_delay: Duration | None = None,
    ) -> None:
        if attempts is not None and (not isinstance(attempts, int) or attempts < 1):
            raise DefinitionError(f"Retry has attempts={attempts!r}. Give 1 or more, or None for no limit.")
        if not 1 <= backoff <= 100:
            raise DefinitionError(f"Retry has backoff={backoff!r}. Give a factor from 1 to 100.")
        first = seconds("Retry's delay", delay, zero=True)
        most = max(first, 90.0) if max_delay is None else seconds("Retry's max_delay", max_delay, zero=True)
        vars(self).update(attempts=attempts, delay=first, backoff=float(backoff), max_delay=most)

    def wait(self, attempt: int, luck: float) -> float:
        """Seconds between this attempt and the next. `luck`, from 0 to 1, moves it by up to a fifth."""
        return min(self.delay * self.backoff ** min(attempt - 1, 100), self.max_delay) * (0.8 + 0.4 * luck)


class Step(Generic[In, Out]):
    """One local transaction of one participant, named "<participant>.<step>".

    A step that has no compensation says why: `keep` if a rollback may pass over it, `irreversible` if no
    rollback may start once it is done.
    """

    @overload
    def __init__(
        self,
        name: str,
        input: type[In],
        result: type[Out],
        *,
        keep: str | None = None,
        irreversible: str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "Step[In, None]",
        name: str,
        input: type[In],
        result: None = None,
        *,
        keep: str | None = None,
        irreversible: str | None = None,
    ) -> None: ...

    def __init__(
        self,
        name: str,
        input: type[In],
        result: type[Any] | None = None,
        *,
        keep: str | None = None,
        irreversible: str | None = None,
    ) -> None:
        participant, dot, own = str(name).partition(".")
        if not dot:
            raise DefinitionError(
                f'Step "{name}" does not say who runs it. Name it "<participant>.<step>", as in "shop.{name}".'
            )
        self.participant = check_name("participant", participant, PARTICIPANT)
        check_name("step", own)
        self.contract = name
        """The name that the participant knows."""
        self.name = name
        """The name within a saga: the contract, unless `named` gave another."""
        self.keep = check_reason(name, "keep", keep)
        self.irreversible = check_reason(name, "irreversible", irreversible)
        if keep and irreversible:
            raise DefinitionError(
                f'Step "{name}" is both keep and irreversible. Choose keep if a rollback may pass over it.'
            )
        self.input: Codec[In] = Codec(input, f'The input of step "{name}"')
        self.result: Codec[Out] = Codec(result, f'The result of step "{name}"')

    @property
    def step_name(self) -> str:
        return self.name

    def named(self, name: str) -> Self:
        """The same step under another name, so that one saga can use it twice."""
        twin = copy.copy(self)
        twin.name = check_name("step", name)
        return twin

    def __repr__(self) -> str:
        return f"Step({self.contract!r})" + (f".named({self.name!r})" if self.name != self.contract else "")


class Signal(Generic[Out]):
    """A value that a run waits for, and that a client or a person sends to it."""

    @overload
    def __init__(self, name: str, model: type[Out]) -> None: ...
    @overload
    def __init__(self: "Signal[None]", name: str, model: None = None) -> None: ...
    def __init__(self, name: str, model: type[Any] | None = None) -> None:
        self.name = self.step_name = check_name("signal", name)
        self.result: Codec[Out] = Codec(model, f'The value of signal "{name}"')

    def __repr__(self) -> str:
        return f"Signal({self.name!r})"


def check_reason(step: str, option: str, reason: str | None) -> str | None:
    if reason is not None and not (isinstance(reason, str) and reason.strip()):
        raise DefinitionError(f'Step "{step}" has {option}={reason!r}. Give the reason in words, as in {option}="why".')
    return reason
