"""What orchestrators ask of participants after their database may have gone back in time, and what they are told.

docs/recovery.md describes the whole exchange.
"""

from sagaflow.core.protocol.limits import Count, Line, Name, Ordinal, Text, Time
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.core.protocol.structs import FrozenStruct

REWOUND = "rewound"
"""The code of a stop because participants know of calls that the run's record lacks."""
LOST = "lost"
"""The code of a stop because the run had no record at all, and so has no input."""
DIVERGED = "diverged"
"""The code of a stop because the run cannot go the way that it went before."""

INQUIRY_UID = "inquiry-"
"""How the `uid` of an inquiry begins. It names no run."""


class Evidence(FrozenStruct, frozen=True):
    """A call that a run is known to have made."""

    saga: Name
    id: Line
    uid: Name
    step: Line
    direction: Direction
    round: Ordinal
    failed_round: Count = 0
    outcome: Outcome | None = None
    """None if the call is still open, or is that of a child run."""

    def __str__(self) -> str:
        what = "step" if self.direction is Direction.DO else "the compensation of step"
        return f'{what} "{self.step}" {"had begun" if self.outcome is None else f"was answered {self.outcome}"}'


class Inquiry(FrozenStruct, frozen=True):
    """Refuse this saga's commands from before this era, and list the calls of this step that it has made lately."""

    since: Time
    after: Text | None = None
    """The `next` of the page before."""


class Findings(FrozenStruct, frozen=True):
    """One page of the answer to an inquiry."""

    evidence: list[Evidence]
    after: Text | None = None
    """As in the inquiry."""
    next: Text | None = None
    """Where the next page begins, if there is one."""
    incomplete: bool = False
    """Some records may have been pruned, or do not name their runs because an earlier release wrote them."""
