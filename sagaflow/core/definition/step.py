"""Steps and signals: the typed contracts between a saga and the services that it works with."""

import copy
from typing import Any, Generic, Self, TypeVar, overload

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import PARTICIPANT, check_name
from sagaflow.core.values.codec import Codec

In = TypeVar("In")
Out = TypeVar("Out")


class Step(Generic[In, Out]):
    """One local transaction of one participant, named "<participant>.<step>".

    A step that has no compensation must give the reason in one of two options. Use `keep` if a rollback may leave
    the step's effect in place, and `irreversible` if no rollback may start once the step is done.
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
        """The name under which the participant registers the step's handlers."""
        self.name = name
        """The step's name within a saga. It equals `contract`, unless `named` has changed it."""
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
