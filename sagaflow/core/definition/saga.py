"""The language in which a saga is written."""

import copy
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Generic, Literal, Self, TypeAlias, TypedDict, Unpack, overload

from msgspec.structs import replace
from typing_extensions import TypeVar

from sagaflow.core.definition import checks
from sagaflow.core.definition.events import describe_event
from sagaflow.core.definition.run_view import RunData
from sagaflow.core.definition.saga_parts import LockRule, SagaParts, Stage, Trigger
from sagaflow.core.definition.step import Signal, Step, check_reason
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import MAX_CONCURRENCY, Duration, check_name, seconds
from sagaflow.core.protocol.plan import Kind, Plan, PlannedStep, Retry, StepPolicy
from sagaflow.core.values.codec import Codec

In = TypeVar("In")
Cmd = TypeVar("Cmd")
Output = TypeVar("Output", default=Any)
Builder: TypeAlias = Callable[[RunData[In]], Cmd]
Test: TypeAlias = Callable[[Cmd], object] | None
When: TypeAlias = Test[RunData[In]]
Namer: TypeAlias = Callable[[Cmd], str] | None
Work: TypeAlias = "Step[Cmd, Any] | Saga[Cmd, Any]"


class PivotOptions(TypedDict, total=False):
    deadline: Duration
    """How long the step may stay silent before the run stops. Default: the saga's."""
    retry: Retry
    """Default: the saga's."""


class StepOptions(PivotOptions, total=False):
    keep: str
    """Why a rollback of this saga passes over the step."""
    parallel: str
    """Neighbours with the same label run together."""
    on_failure: Literal["compensate", "stop", "continue"]
    """Default: the saga's."""
    compensation_deadline: Duration
    """Default: as long as the step's, counted afresh."""
    compensation_retry: Retry
    """Default: as many attempts as the step has, counted afresh."""


class Saga(SagaParts, Generic[In, Output]):
    """A list of steps. Each method returns a new saga, so keep the result of the whole chain.

    output: the model of what `returns` gives.
    mode: who sends the next command: an orchestrator, or the participant that has just finished.
    on_failure: what a step's `Failed` does to the run.
    on_error: what happens when a step's attempts run out.
    on_deadline: whether a run stopped by a silent step waits for a person, or asks the participant itself.
    timeout: cancel a run that is still going this long after it got its locks.
    deadline, retry: the defaults for its steps.
    """

    def __init__(
        self,
        name: str,
        input: type[In],
        output: type[Output] | None = None,
        *,
        version: int = 1,
        mode: Literal["orchestrated", "choreographed"] = "orchestrated",
        on_failure: Literal["compensate", "stop"] = "compensate",
        on_error: Literal["compensate", "stop"] = "stop",
        on_deadline: Literal["stop", "settle"] = "stop",
        timeout: Duration | None = None,
        deadline: Duration = 15 * 60,
        retry: Retry | None = None,
    ) -> None:
        self.name = self.step_name = check_name("saga", name)
        self.version = self._count("version", version, 2**31 - 1)
        self._choice("mode", mode, "orchestrated", "choreographed")
        self._choice("on_failure", on_failure, "stop", "compensate")
        self._choice("on_error", on_error, "stop", "compensate")
        self._choice("on_deadline", on_deadline, "stop", "settle")
        self.input: Codec[In] = Codec(input, f'The input of saga "{name}"')
        self.result: Codec[Output] = Codec(output, f'The output of saga "{name}"')
        self.plan = Plan((), on_failure, on_error, on_deadline, self._timeout(timeout), mode == "choreographed" or None)
        self.plan = _with_secrets(self.plan, self.input, self.result)
        self.stages = {}
        self.locks = ()
        self.triggers = {}
        self.make_output = None
        self.pivot_name = None
        self._retry = retry or Retry()
        self._defaults = self._policy(deadline, self._retry)

    @overload
    def step(self, step: "Work[In]", *, when: When[In] = None, **options: Unpack[StepOptions]) -> Self: ...
    @overload
    def step(
        self, step: "Work[Cmd]", build: Builder[In, Cmd], *, when: When[In] = None, **options: Unpack[StepOptions]
    ) -> Self: ...
    def step(self, step: "Work[Any]", build: Any = None, *, when: Any = None, **options: Any) -> Self:
        """Add a step or a child saga. `build` makes its input; leave it out where that is the saga's input."""
        return self._work(Stage(step, build, when), options, StepOptions)

    @overload
    def pivot(self, step: "Work[In]", **options: Unpack[PivotOptions]) -> Self: ...
    @overload
    def pivot(self, step: "Work[Cmd]", build: Builder[In, Cmd], **options: Unpack[PivotOptions]) -> Self: ...
    def pivot(self, step: "Work[Any]", build: Any = None, **options: Any) -> Self:
        """Add the point of no return. It may fail, but once it is done the run never rolls back."""
        return self._work(Stage(step, build), options, PivotOptions, pivot=True)

    def each(
        self,
        step: "Work[Cmd]",
        items: Builder[In, Iterable[Cmd]],
        *,
        concurrency: int = 8,
        when: When[In] = None,
        **options: Unpack[StepOptions],
    ) -> Self:
        """Run a step or a child saga once for each input that `items` gives. `run.all(step)` has the results."""
        fan_out = self._count("concurrency", concurrency, MAX_CONCURRENCY)
        return self._work(Stage(step, items, when), dict(options), StepOptions, fan_out=fan_out)

    @overload
    def on_rollback(self, step: Step[In, None], *, when: When[In] = None, **options: Unpack[PivotOptions]) -> Self: ...
    @overload
    def on_rollback(
        self, step: Step[Cmd, None], build: Builder[In, Cmd], *, when: When[In] = None, **options: Unpack[PivotOptions]
    ) -> Self: ...
    def on_rollback(self, step: Step[Any, None], build: Any = None, *, when: Any = None, **options: Any) -> Self:
        """Call the step's compensation, with no action before it, if the run rolls back from here on."""
        if not isinstance(step, Step) or step.result.model is not None or step.keep or step.irreversible:
            raise self._error(f"on_rollback cannot take {step!r}. Give a Step with no result, keep or irreversible.")
        return self._work(Stage(step, build, when), options, PivotOptions, kind=Kind.ROLLBACK)

    def wait(
        self,
        signal: Signal[Cmd],
        *,
        when: When[In] = None,
        timeout: Duration | None = None,
        require: Test[Cmd] = None,
        parallel: str | None = None,
        on_failure: Literal["compensate", "stop", "continue"] | None = None,
    ) -> Self:
        """Wait for a signal, which may have come early. A time-out, or a value that `require` refuses, is a failure."""
        if not isinstance(signal, Signal):
            raise self._error(f'{signal!r} is not a Signal. Declare it as Signal("name", Model).')
        planned = PlannedStep(signal.name, signal.name, self._defaults, kind=Kind.WAIT, timeout=self._timeout(timeout))
        return self._add(replace(planned, parallel=parallel, on_failure=on_failure), Stage(signal, None, when, require))

    def sleep(
        self,
        until: Duration | Builder[In, datetime | Duration],
        *,
        when: When[In] = None,
        name: str | None = None,
        parallel: str | None = None,
    ) -> Self:
        """Pause for a duration, or until the time that a function gives, which must have a time zone."""
        if not callable(until):
            pause = seconds(f'A sleep in saga "{self.name}"', until, zero=True)
        earlier = sum(step.kind is Kind.SLEEP for step in self.plan.steps)
        name = check_name("sleep", name or (f"sleep-{earlier + 1}" if earlier else "sleep"))
        planned = PlannedStep(name, name, self._defaults, kind=Kind.SLEEP, parallel=parallel)
        return self._add(planned, Stage(None, until if callable(until) else lambda run: pause, when))

    def lock(
        self,
        key: Callable[[In], str | Iterable[str] | None],
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
    ) -> Self:
        """Stay pending until no other run, of any saga, holds the key; or, with `limit`, until fewer than that do.

        The function may give several keys, or None. A run that waits for longer than `timeout` rolls back.
        """
        if not callable(key):
            raise self._error(f"lock takes a function of the saga's input, as in lambda order: {key!r}.")
        rule = LockRule(key, None if limit is None else self._count("limit", limit, 10_000), self._timeout(timeout))
        return self._with(locks=(*self.locks, rule), plan=replace(self.plan, locking=True))

    def returns(self, build: Builder[In, Output]) -> Self:
        """Give the run an output, which is also its result as a child."""
        if self.result.model is None or not callable(build):
            raise self._error("returns takes a function, and needs an output model: Saga(name, Input, Output).")
        return self._with(make_output=build)

    @overload
    def starts_on(self, event: type[In], *, when: Test[In] = None, id: Namer[In] = None) -> Self: ...
    @overload
    def starts_on(
        self, event: type[Cmd], build: Callable[[Cmd], In], *, when: Test[Cmd] = None, id: Namer[Cmd] = None
    ) -> Self: ...
    def starts_on(self, event: type[Any], build: Any = None, *, when: Any = None, id: Any = None) -> Self:
        """Start one run for each such event. `build` makes its input, and `id` its id in place of the event's."""
        name, codec = describe_event(event)
        if name in self.triggers or (build is None and codec.model != self.input.model):
            raise self._error(f'give starts_on for event "{name}" once, with a function that builds the input.')
        return self._with(triggers={**self.triggers, name: Trigger(codec, build or (lambda event: event), when, id)})

    def named(self, name: str) -> Self:
        """The same saga under another name as a child, so that one parent can use it twice."""
        return self._with(step_name=check_name("step", name))

    def _work(self, stage: Stage, options: dict[str, Any], known: Any, *, pivot: bool = False, **planned: Any) -> Self:
        work = stage.source
        if not isinstance(work, Step | Saga):
            raise self._error(f"{work!r} is not a Step or a Saga. Pass the contract, not its name or its handler.")
        name = work.step_name
        if unknown := options.keys() - known.__optional_keys__:
            takes = ", ".join(sorted(known.__optional_keys__))
            raise self._error(f'step "{name}" has no option {min(unknown)!r}. It takes {takes}.')
        if stage.build is None and (work.input.model != self.input.model or "fan_out" in planned):
            raise self._error(
                f'step "{name}" does not take the saga\'s input. '
                "Pass a function that builds its input, as in .step(step, lambda run: ...)."
            )
        if isinstance(work, Saga):
            checks.check_child(self, work, options)
            contract, keep, pivot = work.name, None, pivot or work.pivot_name is not None
            irreversible = next((f'its step "{s.name}" is' for s in work.plan.steps if s.irreversible), None)
            irreversible = irreversible and f"{irreversible} irreversible"
            planned |= {"kind": Kind.CHILD, "version": work.version}
        else:
            contract, keep, irreversible = work.contract, work.keep, work.irreversible
        if irreversible and "keep" in options:
            raise self._error(f'step "{name}" is irreversible, so no rollback passes it. Remove keep=.')
        irreversible = irreversible or ("it is the pivot" if pivot else None)
        keep = None if irreversible else check_reason(name, "keep", options.get("keep")) or keep
        do = self._policy(options.get("deadline", self._defaults.deadline), retry := options.get("retry", self._retry))
        undo = self._policy(options.get("compensation_deadline", do.deadline), options.get("compensation_retry", retry))
        planned |= {"parallel": options.get("parallel"), "on_failure": options.get("on_failure")}
        step = PlannedStep(name, contract, do, None if undo == do else undo, keep, irreversible, **planned)
        return self._add(step, stage, pivot=pivot)

    def _add(self, step: PlannedStep, stage: Stage, *, pivot: bool = False) -> Self:
        if step.on_failure is not None:
            self._choice("on_failure", step.on_failure, "stop", "compensate", "continue")
        if not all(function is None or callable(function) for function in (stage.build, stage.when, stage.require)):
            raise self._error(f'a builder or condition of step "{step.name}" is not a function. Use lambda run: ....')
        checks.check_place(self, step, pivot=pivot)
        codecs = [getattr(stage.source, side) for side in ("input", "result") if hasattr(stage.source, side)]
        return self._with(
            plan=_with_secrets(replace(self.plan, steps=(*self.plan.steps, step)), *codecs),
            stages={**self.stages, step.name: stage},
            pivot_name=step.name if pivot else self.pivot_name,
        )

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        checks.check_mode(changed)
        return changed

    def _policy(self, deadline: Duration, retry: Retry) -> StepPolicy:
        if not isinstance(retry, Retry):
            raise self._error(f"retry={retry!r} is not a Retry. Write it as Retry(attempts=5, delay=1).")
        return StepPolicy(seconds(f'A deadline in saga "{self.name}"', deadline), retry.policy)

    def _timeout(self, timeout: Duration | None) -> float | None:
        return None if timeout is None else seconds(f'A timeout in saga "{self.name}"', timeout)

    def _count(self, option: str, value: int, most: int) -> int:
        if type(value) is not int or not 0 < value <= most:
            raise self._error(f"{option}={value!r} is not a {option}. Give a whole number from 1 to {most:,}.")
        return value

    def _choice(self, option: str, value: str, *choices: str) -> None:
        if value not in choices:
            kind, listed = "mode" if option == "mode" else "policy", '" or "'.join(choices)
            raise self._error(f'{option}={value!r} is not a {kind}. Use "{listed}".')

    def _error(self, problem: str) -> DefinitionError:
        return checks.refusal(self, problem)

    def __repr__(self) -> str:
        return f"Saga({self.name!r}, version={self.version}, steps={list(self.stages)})"


def _with_secrets(plan: Plan, *codecs: Codec[Any]) -> Plan:
    names = set(plan.secrets or ()).union(*(codec.secrets for codec in codecs))
    return replace(plan, secrets=tuple(sorted(names)) or None)
