"""The part of a definition that is data. A run stores its plan, and finishes on it."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from typing import Literal

from sagaflow.core.step import Retry


class Kind(StrEnum):
    STEP = "step"
    CHILD = "child"
    WAIT = "wait"
    SLEEP = "sleep"
    ROLLBACK = "on_rollback"


LOCAL = frozenset({Kind.WAIT, Kind.SLEEP})
"""These send nothing, and have no effect to undo."""


@dataclass(frozen=True)
class Patience:
    """How long a command may stay silent, and how often its handler may raise."""

    deadline: float
    retry: Retry


@dataclass(frozen=True)
class PlannedStep:
    name: str
    contract: str
    """Of the step; or the name of the child saga or the signal."""
    do: Patience
    undo: Patience | None = None
    """None: as for `do`."""
    keep: str | None = None
    irreversible: str | None = None
    kind: Kind = Kind.STEP
    parallel: str | None = None
    fan_out: int | None = None
    """For `each`: how many items may be in flight at once."""
    on_failure: Literal["compensate", "stop", "continue"] | None = None
    """None: the saga's."""
    timeout: float | None = None
    """Of a wait."""
    version: int | None = None
    """Of a child saga."""

    def item(self, index: int) -> str:
        return f"{self.name}[{index}]" if self.fan_out else self.name


@dataclass(frozen=True)
class Plan:
    """It has no steps while its run waits for an orchestrator that has the version."""

    steps: tuple[PlannedStep, ...] = ()
    on_failure: Literal["compensate", "stop"] = "compensate"
    on_error: Literal["compensate", "stop"] = "stop"
    on_deadline: Literal["stop", "settle"] = "stop"
    timeout: float | None = None
    choreographed: bool | None = None
    locking: bool | None = None
    secrets: tuple[str, ...] | None = None
    """The names of the fields to mask wherever the run is shown."""

    def find(self, call: str) -> PlannedStep | None:
        return self._by_name.get(call) or self._by_name.get(call.partition("[")[0])

    @cached_property
    def _by_name(self) -> dict[str, PlannedStep]:
        return {step.name: step for step in self.steps}

    @cached_property
    def groups(self) -> dict[int, tuple[PlannedStep, ...]]:
        """The steps that run together, by the position of the first."""
        groups, position = {}, 0
        for _, neighbours in groupby(self.steps, lambda step: step.parallel or (step.name,)):
            group = groups[position] = tuple(neighbours)
            position += len(group)
        return groups

    @cached_property
    def shape(self) -> str:
        """Changes with the step list, and not with deadlines, retries or policies."""
        steps = [(s.name, s.contract, s.kind.value, s.parallel, bool(s.fan_out), s.version) for s in self.steps]
        return sha256(repr(steps).encode()).hexdigest()[:12] if steps else ""
