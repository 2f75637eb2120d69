"""A saga as a Mermaid flowchart."""

from typing import Any

from sagaflow.core.definition.checks import compensable
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.plan import Kind, PlannedStep

_BRACKETS = {Kind.STEP: "[]", Kind.CHILD: "[[]]", Kind.WAIT: "{{}}", Kind.SLEEP: "{{}}", Kind.ROLLBACK: "[//]"}


def mermaid(saga: Saga[Any]) -> str:
    """Return the saga as a flowchart. Solid arrows show the order of steps, and dotted ones point to compensations."""
    plan, undone = saga.plan, set(compensable(saga))
    notes = [f"starts on {name}" for name in saga.triggers] + ["takes locks"] * bool(saga.locks)
    lines = ["flowchart TD", f'    start(["{_label(f"{saga.name} v{saga.version}", notes)}"])']
    before, past_pivot = ["start"], False
    for position, group in plan.groups.items():
        nodes = [f"s{position + offset}" for offset in range(len(group))]
        for node, step in zip(nodes, group, strict=True):
            brackets = _BRACKETS[step.kind]
            left, right = brackets[: len(brackets) // 2], brackets[len(brackets) // 2 :]
            lines.append(f'    {node}{left}"{_label(step.name, _notes(saga, step))}"{right}')
            if step.kind not in (Kind.WAIT, Kind.SLEEP) and step.contract in undone and not (step.keep or past_pivot):
                lines.append(f'    {node} -.-> {node}u("undo {step.name}")')
            if step.irreversible:
                lines.append(f"    style {node} stroke-width:3px")
        lines.append(f"    {' & '.join(before)} --> {' & '.join(nodes)}")
        before, past_pivot = nodes, past_pivot or any(step.name == saga.pivot_name for step in group)
    return "\n".join([*lines, f'    {" & ".join(before)} --> finish(["completed"])'])


def _notes(saga: Saga[Any], step: PlannedStep) -> list[str]:
    notes = {
        step.kind.value: step.kind is not Kind.STEP and step.name != step.kind,
        "only when its condition holds": saga.stages[step.name].when,
        f"each item, {step.fan_out} at once": step.fan_out,
        "pivot" if step.name == saga.pivot_name else "irreversible": step.irreversible,
        "kept": step.keep,
        f"on failure: {step.on_failure}": step.on_failure,
    }
    return [note for note, applies in notes.items() if applies]


def _label(title: str, notes: list[str]) -> str:
    """Join the lines of a node's label.

    No escaping is needed: names cannot contain Mermaid's special characters, and no free text from users is
    included.
    """
    return "<br/>".join([title, *notes])
