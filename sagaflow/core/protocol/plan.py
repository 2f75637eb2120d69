"""The part of a definition that is data. A run stores its plan, and finishes on it."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from typing import Annotated, Literal

from pydantic import Field

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import Duration, Seconds, seconds


class Kind(StrEnum):
    STEP = "step"
    CHILD = "child"
    WAIT = "wait"
    SLEEP = "sleep"
    ROLLBACK = "on_rollback"


LOCAL = frozenset({Kind.WAIT, Kind.SLEEP})
"""These send nothing, and have no effect to undo."""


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


@dataclass(frozen=True)
class StepPolicy:
    """How long a command may stay silent, and how often its handler may raise."""

    deadline: float
    retry: Retry


@dataclass(frozen=True)
class PlannedStep:
    name: str
    contract: str
    """Of the step; or the name of the child saga or the signal."""
    do: StepPolicy
    undo: StepPolicy | None = None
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

    def policy(self, *, undo: bool) -> StepPolicy:
        return self.undo if undo and self.undo else self.do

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
