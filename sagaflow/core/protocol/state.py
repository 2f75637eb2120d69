"""What is known about a run. The rules never change these values in place: they change copies.

The names of the fields are part of the storage and wire formats.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.keys import child_id
from sagaflow.core.protocol.limits import Count, Labels, Line, Name, Ordinal, Time, Trace
from sagaflow.core.protocol.payload import Encoded, Json, Meta
from sagaflow.core.protocol.plan import Plan, PlannedStep
from sagaflow.core.protocol.status import (
    IN_DOUBT,
    Direction,
    Outcome,
    Reason,
)
from sagaflow.core.protocol.structs import FrozenStruct, Struct

T = TypeVar("T")
K = TypeVar("K")


class Parent(FrozenStruct, frozen=True):
    """The call, in another run, that a child run carries out."""

    saga: Name
    id: Line
    uid: Name
    step: Line


class Origin(Struct):
    """What is fixed when a run starts. The journal stores these fields by position, so add any new one last."""

    id: str
    uid: str
    saga: str
    version: Count
    started_at: Time
    labels: Labels
    plan: Plan
    input: Json = None
    input_meta: Meta | None = None
    sent_input: Json = None
    """The input as the caller wrote it, where that differs, to recognise a repeated start."""
    parent: Parent | None = None
    correlation_id: Line | None = None
    """None: the run's own id."""
    causation_id: Line | None = None
    """The event that started it."""
    trace: Trace | None = None
    context: Labels | None = None

    @property
    def has_plan(self) -> bool:
        """False while the run waits for an orchestrator that has its version of the saga."""
        return bool(self.plan.steps)


class StepCall(Struct):
    """One step, or one item of a fan-out, in one direction."""

    step: str
    direction: Direction
    sent_at: Time
    """When the earliest command that may have had an effect was sent. Participants compare it with their watermark."""
    round: Ordinal = 1
    failed_round: Count = 0
    """The last round that ended in `Failed`, or had its input corrected. The idempotency key is derived from it."""
    outcome: Outcome | None = None
    """None while it is in flight."""
    result: Json = None
    key: Line | None = None
    attempts: int = 0
    code: str | None = None
    message: str | None = None
    doubt: bool | None = None
    """It failed, but an earlier attempt may have had its effect."""
    resolved_by: str | None = None
    """Who resolved it, until its participant confirms the outcome."""
    child_revision: int | None = None
    """The `revision` of its child's latest report. Reports with a lower one are out of date."""
    result_meta: Meta | None = None
    child_rested: int | None = None
    """The `revision` of the report that said its child had come to rest. See `engine.orphans`."""


class Note(Struct):
    """One line of a run's history."""

    at: Time
    event: str
    step: str | None = None
    direction: Direction | None = None
    text: str | None = None
    by: str | None = None


# A run's `inputs` also keep these values. No step's name begins with a bracket.
OUTPUT = "[output]"
SENDER = "[sender] "
"""Before the name of a wait: who sent its signal."""
REJECTED = "[rejected] "
"""Before the name of a wait: the last value that its `require` refused."""
REPLACED = "[replaced] "
"""Before a round, a space and the name of a step: the input that it had up to that round."""


class Entry(Struct):
    """What one transition adds to a run's journal. The run is its head and the sum of its entries."""

    origin: Origin | None = None
    inputs: dict[str, Json] = msgspec.field(default_factory=dict)
    calls: list[StepCall] = msgspec.field(default_factory=list)
    notes: list[Note] = msgspec.field(default_factory=list)
    requests: list[str] | None = None
    """The actions and signals that were applied."""
    metas: dict[str, Meta] | None = None
    evidence: list[Evidence] | None = None


class Hop(Struct):
    """A choreographed run, whole, as it travels: its head, and one entry that holds everything else."""

    head: Head
    entry: Entry


@dataclass(slots=True)
class RunState:
    origin: Origin
    head: Head
    inputs: MutableMapping[str, Json] = field(default_factory=dict)
    """The values that the run has fixed: for each step reached, its input, its items or the end of its sleep.

    For a wait, it is a list that holds the signal's value from when that arrives until it is rejected. See
    `OUTPUT` for the other values that are here.
    """
    calls: MutableMapping[tuple[str, Direction], StepCall] = field(default_factory=dict)
    revision: int = 0
    requests: MutableMapping[str, None] = field(default_factory=dict)
    """Every action and signal that has been applied, so that a repeat of its message can be ignored."""
    metas: MutableMapping[str, Meta] = field(default_factory=dict)
    """The `Meta` of each value in `inputs` that has one. That of an item is under the item's name."""
    damage: str | None = None
    """What is wrong, if the stored run cannot be rebuilt. This is then a stand-in with no plan and no calls."""
    evidence: Mapping[tuple[str, Direction], Mapping[str, Evidence]] = field(default_factory=dict)
    """The calls that participants have known of and the record lacked, by step and then by name, as for an item."""
    input_fits: object = field(default=None, compare=False, repr=False)
    """The model whose defaults the input is known to have. It is not stored, and only saves checking again."""

    def copy_with(self, head: Head) -> "RunState":
        """A copy that can be added to without changing this one."""
        inputs, calls, requests = _cheap_copy(self.inputs), _cheap_copy(self.calls), _cheap_copy(self.requests)
        metas = _cheap_copy(self.metas)
        rest = (self.damage, self.evidence, self.input_fits)
        return RunState(self.origin, head, inputs, calls, self.revision, requests, metas, *rest)

    def add_evidence(self, more: Iterable[Evidence]) -> None:
        """Copies share the mappings, so they are replaced and not changed."""
        evidence = {key: dict(by_name) for key, by_name in self.evidence.items()}
        for one in more:
            evidence.setdefault((one.step.partition("[")[0], one.direction), {})[one.step] = one
        self.evidence = evidence

    def evidence_of(self, name: str, direction: Direction) -> Evidence | None:
        return self.evidence.get((name.partition("[")[0], direction), {}).get(name) if self.evidence else None

    @property
    def call(self) -> StepCall | None:
        """The call that most needs attention: one in doubt, else the one that stopped the run, else the oldest."""
        head = self.head
        calls = [self.calls[name, head.direction] for name in (*head.ended, *head.flights)]
        blamed = head.failure and head.failure.step
        found = min(calls, key=lambda call: (call.outcome not in IN_DOUBT, call.step != blamed), default=None)
        return None if found and head.reason is Reason.DEFINITION_ERROR and found.step != blamed else found

    @property
    def step(self) -> PlannedStep | None:
        """The step that the run is at."""
        head, plan = self.head, self.origin.plan
        if name := (head.failure and head.failure.step) or next(iter(head.flights), None):
            return plan.find(name)
        return plan.steps[head.position] if 0 <= head.position < len(plan.steps) else None

    def names(self, step: PlannedStep) -> list[str]:
        """The names of the step's calls: its own, or one for each item."""
        return [step.item(index) for index in range(self.size(step))] or [step.name]

    def size(self, step: PlannedStep) -> int:
        return len(self.inputs.get(step.name, ())) if step.fan_out else 1

    def input_of(self, name: str) -> Encoded:
        step, _, index = name.partition("[")
        return Encoded(self.inputs[step][int(index[:-1])] if index else self.inputs[step], self.metas.get(name))

    def signal(self, name: str) -> Encoded | None:
        """The value that has come for a wait, and has not been rejected."""
        return self.input_of(f"{name}[0]") if self.inputs.get(name) else None

    def kept(self, name: str) -> Encoded | None:
        """One of the values that are no step's input."""
        return Encoded(self.inputs[name], self.metas.get(name)) if name in self.inputs else None

    def replaced_inputs(self) -> dict[str, list[Json]]:
        """For each step whose input has been corrected: those that it had before, earliest first."""
        found: dict[str, list[Json]] = {}
        for name in (name for name in self.inputs if name.startswith(REPLACED)):
            found.setdefault(name.rpartition(" ")[2], []).append(self.inputs[name])
        return found

    @property
    def output(self) -> Encoded:
        return self.kept(OUTPUT) or Encoded()

    def child_id(self, name: str) -> str:
        """The id of the child run that carries out this step."""
        return child_id(self.origin.id, self.origin.uid, name, self.calls[name, Direction.DO].failed_round)

    def is_done(self, name: str, direction: Direction = Direction.DO) -> bool:
        call = self.calls.get((name, direction))
        return call is not None and call.outcome is Outcome.DONE

    def point_of_no_return(self) -> PlannedStep | None:
        """The first irreversible step that is done."""
        steps = self.origin.plan.steps
        return next((s for s in steps if s.irreversible and any(map(self.is_done, self.names(s)))), None)


def restore(head: Head, revision: int, entries: list[Entry], earlier: RunState | None = None) -> RunState:
    """Rebuild a run from its journal, or from an earlier state of it and the entries that were added since."""
    origins = [*([earlier.origin] if earlier else ()), *(entry.origin for entry in entries if entry.origin)]
    run = earlier.copy_with(head) if earlier else RunState(origins[-1], head)
    run.origin, run.revision = origins[-1], revision
    for entry in entries:
        run.inputs.update(entry.inputs)
        run.metas.update(entry.metas or ())
        run.calls.update({(call.step, call.direction): call for call in entry.calls})
        run.requests.update(dict.fromkeys(entry.requests or ()))
        if entry.evidence:
            run.add_evidence(entry.evidence)
    return run


def _cheap_copy(mapping: MutableMapping[K, T]) -> MutableMapping[K, T]:
    """A large mapping shares its older part with the copy, so that each step of a long run does not copy it all."""
    if type(mapping) is dict:
        return mapping.copy() if len(mapping) < 1000 else ChainMap({}, mapping)
    assert isinstance(mapping, ChainMap)
    recent, older = mapping.maps
    return mapping.copy() if len(recent) ** 2 < len(older) else ChainMap({}, {**older, **recent})
