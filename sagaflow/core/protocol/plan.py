"""The plan, which is the part of a saga's definition that is plain data.

A run follows the plan that it began with until it ends.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from typing import Annotated, Literal

import msgspec

from sagaflow.core.protocol.errors import DefinitionError
from sagaflow.core.protocol.limits import Duration, Line, Seconds, seconds
from sagaflow.core.protocol.structs import FrozenStruct, to_json


class Kind(StrEnum):
    STEP = "step"
    CHILD = "child"
    WAIT = "wait"
    SLEEP = "sleep"
    ROLLBACK = "on_rollback"


LOCAL = frozenset({Kind.WAIT, Kind.SLEEP})
"""The kinds of step that send no command to a participant, and so have no effect to undo."""


@dataclass(frozen=True, init=False)
class Retry:
    """How a handler that raises is retried. The default is 10 attempts over about five minutes.

    The wait is `delay` after the first attempt, and grows by the factor `backoff` up to `max_delay`
    (90 seconds, or `delay` if that is longer). `attempts=None` never gives up.
    """

    delay: float
    backoff: float
    max_delay: float
    attempts: int | None = None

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

    @property
    def policy(self) -> "RetryPolicy":
        return RetryPolicy(self.delay, self.backoff, self.max_delay, self.attempts and int(self.attempts))


class RetryPolicy(FrozenStruct, frozen=True):
    """How a handler that raises is retried. With no `attempts`, it never gives up."""

    delay: Seconds
    backoff: Annotated[float, msgspec.Meta(ge=1, le=100)]
    max_delay: Seconds
    attempts: Annotated[int, msgspec.Meta(ge=1)] | None = None

    def wait(self, attempt: int, luck: float) -> float:
        """Return the seconds until the next attempt. `luck`, from 0 to 1, sets the jitter, from -20% to +20%."""
        return min(self.delay * self.backoff ** min(attempt - 1, 100), self.max_delay) * (0.8 + 0.4 * luck)


class StepPolicy(FrozenStruct, frozen=True):
    """How long a command may go without a reply, and how its handler is retried when it raises."""

    deadline: Seconds
    retry: RetryPolicy


class PlannedStep(FrozenStruct, frozen=True):
    name: Line
    contract: str
    """The step's contract name, or the name of the child saga or the signal."""
    do: StepPolicy
    undo: StepPolicy | None = None
    """The policy for the compensation. If it is None, the policy in `do` applies."""
    keep: str | None = None
    irreversible: str | None = None
    kind: Kind = Kind.STEP
    parallel: str | None = None
    fan_out: int | None = None
    """For `each`: how many items may be in flight at once."""
    on_failure: Literal["compensate", "stop", "continue"] | None = None
    """What happens when this step fails. If it is None, the saga's `on_failure` applies."""
    timeout: Seconds | None = None
    """For a step that waits for a signal, the longest wait in seconds."""
    version: int | None = None
    """For a step that runs a child saga, the version of that saga."""

    def policy(self, *, undo: bool) -> StepPolicy:
        return self.undo if undo and self.undo else self.do

    def item(self, index: int) -> str:
        return f"{self.name}[{index}]" if self.fan_out else self.name


class Plan(FrozenStruct, frozen=True, dict=True):
    """A saga's steps and policies. `steps` is empty while the run waits for an orchestrator that has its version."""

    steps: tuple[PlannedStep, ...] = ()
    on_failure: Literal["compensate", "stop"] = "compensate"
    on_error: Literal["compensate", "stop"] = "stop"
    on_deadline: Literal["stop", "settle"] = "stop"
    timeout: Seconds | None = None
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
        """The groups of steps that run in parallel, keyed by the index of each group's first step.

        A step that runs alone is a group of one.
        """
        groups, position = {}, 0
        for _, neighbours in groupby(self.steps, lambda step: step.parallel or (step.name,)):
            group = groups[position] = tuple(neighbours)
            position += len(group)
        return groups

    def position_of(self, call: str) -> int:
        """The key in `groups` of the call's group. A step that the plan lacks is put in the last group."""
        return self._positions.get(call.partition("[")[0], next(reversed(self.groups), 0))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {step.name: position for position, group in self.groups.items() for step in group}

    @cached_property
    def json(self) -> str:
        return to_json(self).decode()

    @cached_property
    def id(self) -> str:
        """A hash of all of it, under which it is stored once for all its runs."""
        return sha256(self.json.encode()).hexdigest()[:24]

    @cached_property
    def shape(self) -> str:
        """A hash of the list of steps. Deadlines, retries and failure policies do not affect it."""
        steps = [(s.name, s.contract, s.kind.value, s.parallel, bool(s.fan_out), s.version) for s in self.steps]
        return sha256(repr(steps).encode()).hexdigest()[:12] if steps else ""
