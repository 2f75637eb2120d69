"""The operations on a whole namespace: its queues, its totals, the audit trail, and pruning."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol


class QueueRow(NamedTuple):
    name: str
    kind: str
    owner: str | None
    subject: str


class Outstanding(NamedTuple):
    """Commands that runs have sent, and have no outcome for."""

    contract: str
    urgent: bool
    commands: int
    oldest: float


class Standing(NamedTuple):
    """Live runs that are in the same state."""

    saga: str
    status: str
    reason: str | None
    step: str | None
    """Only of stopped runs."""
    runs: int
    oldest: float
    """When the first of them started."""


class Ended(NamedTuple):
    """Runs that ended alike in one interval."""

    interval: int
    status: str
    runs: int
    mean: float
    longest: float


class Audit(NamedTuple):
    id: str
    at: float
    by: str
    what: str
    why: str | None
    outcome: str | None
    """None if it has not finished."""


class AdminStore(Protocol):
    async def register(self, queues: Iterable[QueueRow]) -> None:
        """Note that these queues are in use, since AMQP cannot list them."""

    async def queues(self) -> list[QueueRow]: ...

    async def unregister(self, queue: str) -> None: ...

    async def parked_keys(self, contract: str) -> list[str]:
        """The keys of the inbox records of this step or subscription that wait for a timer."""

    async def outstanding(self) -> list[Outstanding]: ...

    async def standing(self) -> list[Standing]: ...

    async def ended(self, since: float, interval: float) -> list[Ended]:
        """Intervals are numbered from 0, which begins at `since`."""

    async def next_wake(self, after: float) -> float | None:
        """The first time after that one at which a run, an inbox record or an outbox row is due."""

    async def audit(self, entry: Audit) -> None:
        """Call it before the action, and again with the action's outcome."""

    async def audits(self, limit: int) -> list[Audit]:
        """Newest first."""

    async def prune_runs(self, before: float, limit: int) -> int:
        """Delete runs that ended before then, and return how many. A child stays as long as its parent."""

    async def raise_watermark(self, to: float) -> None:
        """Record that the inbox records of commands sent before this time may be deleted. It never lowers it."""

    async def bring_back_times(self) -> None:
        """Make due the runs and outbox rows that a wrong clock has left in the future, and lower such a watermark.

        The watermark falls only to the present, because the records before it may be gone.
        """

    async def prune_inbox(self, before: float, limit: int) -> int:
        """Delete records of commands sent before then and before the watermark, unless they wait for a timer."""
