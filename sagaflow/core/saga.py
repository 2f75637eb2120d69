"""A saga's definition, and the checks that refuse one that cannot keep the promises."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from sagaflow.core.errors import DefinitionError
from sagaflow.core.limits import MAX_STEPS, Duration, check_name, seconds
from sagaflow.core.payload import Codec
from sagaflow.core.state import Patience, Plan, PlannedStep
from sagaflow.core.step import Retry, Step, check_reason
from sagaflow.core.view import RunData

In = TypeVar("In")
Cmd = TypeVar("Cmd")
Builder: TypeAlias = Callable[[RunData[In]], Cmd]


class PivotOptions(TypedDict, total=False):
    deadline: Duration
    """How long the step may stay silent before the run stops. Default: the saga's."""
    retry: Retry
    """Default: the saga's."""


class StepOptions(PivotOptions, total=False):
    keep: str
    """Why a rollback of this saga passes over the step."""
    compensation_deadline: Duration
    """Default: as long as the step's, counted afresh."""
    compensation_retry: Retry
    """Default: as many attempts as the step has, counted afresh."""


@dataclass(frozen=True)
class Stage:
    """The code behind one planned step."""

    step: Step[Any, Any]
    build: Builder[Any, Any]


class Saga(Generic[In]):
    """A list of steps. Each method returns a new saga, so keep the result of the whole chain.

    on_failure: what a step's `Failed` does to the run.
    on_error: what happens when a step's attempts run out.
    on_deadline: whether a run stopped by a silent step waits for a person, or asks the participant itself.
    deadline, retry: the defaults for its steps.
    """

    def __init__(
        self,
        name: str,
        input: type[In],
        *,
        version: int = 1,
        on_failure: Literal["compensate", "stop"] = "compensate",
        on_error: Literal["compensate", "stop"] = "stop",
        on_deadline: Literal["stop", "settle"] = "stop",
        deadline: Duration = 15 * 60,
        retry: Retry | None = None,
    ) -> None:
        self.name = check_name("saga", name)
        if type(version) is not int or not 0 < version < 2**31:
            raise self._error(f"version={version!r} is not a version. Count from 1.")
        for option, value, other in (
            ("on_failure", on_failure, "compensate"),
            ("on_error", on_error, "compensate"),
            ("on_deadline", on_deadline, "settle"),
        ):
            if value not in ("stop", other):
                raise self._error(f'{option}={value!r} is not a policy. Use "stop" or "{other}".')
        self.version = version
        self.input: Codec[In] = Codec(input, f'The input of saga "{name}"')
        self.plan = Plan((), on_failure, on_error, on_deadline)
        self.stages: dict[str, Stage] = {}
        self._defaults = self._patience(deadline, retry or Retry())
        self._pivot: str | None = None

    @overload
    def step(self, step: Step[In, Any], **options: Unpack[StepOptions]) -> Self: ...
    @overload
    def step(self, step: Step[Cmd, Any], build: Builder[In, Cmd], **options: Unpack[StepOptions]) -> Self: ...
    def step(self, step: Step[Any, Any], build: Builder[In, Any] | None = None, **options: Unpack[StepOptions]) -> Self:
        """Add a step. `build` makes its input; leave it out where that is the saga's input."""
        return self._add(step, build, options, pivot=False)

    @overload
    def pivot(self, step: Step[In, Any], **options: Unpack[PivotOptions]) -> Self: ...
    @overload
    def pivot(self, step: Step[Cmd, Any], build: Builder[In, Cmd], **options: Unpack[PivotOptions]) -> Self: ...
    def pivot(
        self, step: Step[Any, Any], build: Builder[In, Any] | None = None, **options: Unpack[PivotOptions]
    ) -> Self:
        """Add the point of no return. It may fail, but once it is done the run never rolls back."""
        return self._add(step, build, cast(StepOptions, options), pivot=True)

    def uses(self, contract: str) -> bool:
        return any(step.contract == contract for step in self.plan.steps)

    def may_compensate(self, contract: str) -> bool:
        """Whether any rollback of this saga could ask for that step's compensation."""
        for step in self.plan.steps:
            if step.irreversible:
                break
            if step.contract == contract and not step.keep:
                return True
        return False

    def _add(self, step: Step[Any, Any], build: Builder[In, Any] | None, options: StepOptions, *, pivot: bool) -> Self:
        self._check_arguments(step, build, options, PivotOptions if pivot else StepOptions)
        self._check_place(step, pivot=pivot)
        do = self._patience(
            options.get("deadline", self._defaults.deadline), options.get("retry", self._defaults.retry)
        )
        undo = self._patience(
            options.get("compensation_deadline", do.deadline), options.get("compensation_retry", do.retry)
        )
        irreversible = step.irreversible or ("it is the pivot" if pivot else None)
        keep = None if irreversible else check_reason(step.name, "keep", options.get("keep")) or step.keep
        planned = PlannedStep(step.name, step.contract, do, None if undo == do else undo, keep, irreversible)

        longer = copy.copy(self)
        longer.plan = replace(self.plan, steps=(*self.plan.steps, planned))
        longer.stages = {**self.stages, step.name: Stage(step, build or (lambda run: run.input))}
        longer._pivot = step.name if pivot else self._pivot
        return longer

    def _check_arguments(
        self, step: Step[Any, Any], build: Builder[In, Any] | None, options: StepOptions, known: Any
    ) -> None:
        if not isinstance(step, Step):
            raise self._error(f"{step!r} is not a Step. Pass the contract, not its name or its handler.")
        if unknown := options.keys() - known.__optional_keys__:
            raise self._error(
                f'step "{step.name}" has no option {min(unknown)!r}. '
                f"It takes {', '.join(sorted(known.__optional_keys__))}."
            )
        if build is None and step.input.model != self.input.model:
            raise self._error(
                f'step "{step.name}" does not take the saga\'s input. '
                "Pass a function that builds its input, as in .step(step, lambda run: ...)."
            )
        if build is not None and not callable(build):
            raise self._error(f'the builder of step "{step.name}" is not a function. Use lambda run: ....')
        if step.irreversible and "keep" in options:
            raise self._error(f'step "{step.name}" is irreversible, so no rollback passes it. Remove keep=.')

    def _check_place(self, step: Step[Any, Any], *, pivot: bool) -> None:
        if step.name in self.stages:
            raise self._error(f'step "{step.name}" is used twice. Give one use a name, as in step.named("second").')
        if pivot and self._pivot:
            raise self._error(
                f'"{self._pivot}" and "{step.name}" are both pivots. Keep the first, and use .step() for the rest.'
            )
        last = self.plan.steps[-1] if self.plan.steps else None
        if last and last.irreversible and not self._pivot and self.plan.on_failure == "compensate":
            raise self._error(
                f'step "{last.name}" is irreversible but comes before "{step.name}", which can fail. '
                'Make it the pivot, move it after the pivot, or set on_failure="stop".'
            )
        if len(self.stages) >= MAX_STEPS:
            raise self._error(f"it has more than {MAX_STEPS} steps. Split it into several sagas.")

    def _patience(self, deadline: Duration, retry: Retry) -> Patience:
        if not isinstance(retry, Retry):
            raise self._error(f"retry={retry!r} is not a Retry. Write it as Retry(attempts=5, delay=1).")
        return Patience(seconds(f'A deadline in saga "{self.name}"', deadline), retry)

    def _error(self, problem: str) -> DefinitionError:
        return DefinitionError(f'Saga "{self.name}": {problem}')

    def __repr__(self) -> str:
        return f"Saga({self.name!r}, version={self.version}, steps={list(self.stages)})"
