"""Refusing a saga that cannot keep the promises, at the moment that it is written."""

from collections.abc import Iterator, Mapping
from typing import Any

from sagaflow.core.definition.saga_parts import SagaParts
from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import MAX_STEPS, check_name
from sagaflow.core.protocol.plan import Kind, PlannedStep

_SECOND_USE = {Kind.WAIT: "Declare a second Signal with another name", Kind.SLEEP: "Give one sleep another name="}


def refusal(saga: SagaParts, problem: str) -> DefinitionError:
    return DefinitionError(f'Saga "{saga.name}": {problem}')


def check_place(saga: SagaParts, step: PlannedStep, *, pivot: bool) -> None:
    """Refuse a step that may not come next."""
    plan, name = saga.plan, step.name
    last = plan.steps[-1] if plan.steps else None
    if name in saga.stages:
        fix = _SECOND_USE.get(step.kind, 'Give one use a name, as in step.named("second")')
        raise refusal(saga, f'step "{name}" is used twice. {fix}.')
    if pivot and saga.pivot_name:
        child = " A child's pivot counts as its parent's." if step.kind is Kind.CHILD else ""
        fix = f"Keep the first, and use .step() for the rest.{child}"
        raise refusal(saga, f'"{saga.pivot_name}" and "{name}" are both pivots. {fix}')
    if len(plan.steps) >= MAX_STEPS:
        raise refusal(saga, f"it has more than {MAX_STEPS} steps. Split it into several sagas.")
    if step.parallel is not None:
        check_name("parallel group", step.parallel)
        if last and last.parallel != step.parallel and any(s.parallel == step.parallel for s in plan.steps):
            raise refusal(saga, f'the steps with parallel="{step.parallel}" are not neighbours. Put them together.')

    may_roll_back = plan.on_failure == "compensate" and not saga.pivot_name
    if last and last.irreversible and may_roll_back:
        raise refusal(
            saga,
            f'step "{last.name}" is irreversible but comes before "{name}", which can fail. '
            'Make it the pivot, move it after the pivot, or set on_failure="stop".',
        )
    if step.irreversible and (step.parallel or step.fan_out) and (may_roll_back or pivot):
        raise refusal(
            saga,
            f'step "{name}" is irreversible but runs beside others, which can fail. '
            'Run it alone, move it after the pivot, or set on_failure="stop".',
        )
    if pivot and step.on_failure == "continue":
        raise refusal(saga, f'step "{name}" holds the pivot, so the run cannot go on without it. Remove on_failure=.')
    if saga.pivot_name and (step.on_failure == "compensate" or step.kind is Kind.ROLLBACK):
        raise refusal(saga, f'step "{name}" asks for a rollback after the pivot, where there is none. Move it earlier.')


def check_child(parent: SagaParts, child: SagaParts, options: Mapping[str, Any]) -> None:
    check_whole(child)
    if policy := options.keys() - {"keep", "parallel", "on_failure"}:
        raise refusal(parent, f'child "{child.name}" has deadlines and retries of its own. Remove {min(policy)}=.')
    if child.locks:
        raise refusal(parent, f'child "{child.name}" takes locks in mid-run, which could deadlock. Lock in the parent.')
    if child.plan.choreographed:
        raise refusal(parent, f'child "{child.name}" is choreographed. A child must be orchestrated.')


def check_mode(saga: SagaParts) -> None:
    """A choreography has one message under way at a time, and no process to keep its timers or locks."""
    if not saga.plan.choreographed:
        return
    step = saga.plan.steps[-1] if saga.plan.steps else None
    if saga.locks:
        what = "take a lock"
    elif step and (step.parallel or step.fan_out):
        what = f'run step "{step.name}" beside others'
    elif step and step.kind not in (Kind.STEP, Kind.ROLLBACK):
        what = f'have the {step.kind} "{step.name}"'
    else:
        return
    raise refusal(saga, f'a choreographed saga cannot {what}. Use mode="orchestrated".')


def check_whole(saga: SagaParts) -> None:
    """The checks that can be made only once the saga is complete."""
    if not saga.stages:
        raise DefinitionError(f'Saga "{saga.name}" has no steps. Each .step() returns a new saga: keep the last one.')
    if saga.result.model is not None and saga.make_output is None:
        raise refusal(saga, "it has an output model but nothing makes the output. Add .returns(lambda run: ...).")


def compensable(saga: SagaParts) -> Iterator[str]:
    """The contracts whose compensation some rollback of this saga could ask for."""
    for step in saga.plan.steps:
        optional = saga.stages[step.name].when or step.fan_out or step.parallel or step.on_failure == "continue"
        if step.irreversible and not optional:
            return
        if not step.keep and not step.irreversible:
            yield step.contract
