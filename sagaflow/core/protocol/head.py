"""Where a run stands now. The head is replaced on each change, while the journal only grows."""

from dataclasses import dataclass, field
from typing import Literal

from sagaflow.core.protocol.status import (
    Cancel,
    Direction,
    Failure,
    Reason,
    Status,
)


@dataclass(frozen=True)
class Lock:
    key: str
    limit: int | None = None
    """None for an exclusive lock."""
    timeout: float | None = None
    epoch: int = 0
    """Tells one time in the line for a lock from the next."""


@dataclass
class InFlightCall:
    """The timers of a call whose outcome is awaited."""

    deadline_at: float | None = None
    """None for a child run, which has deadlines of its own, and for a wait with no time-out."""
    wake_at: float | None = None
    resend_in: float = 0
    settling: bool = False
    """What was last sent is a settle, not a command."""
    insisted: bool = False
    """A person has had it run again, to learn its outcome, so a pending rollback leaves it be."""
    excused: bool = False
    stuck: Reason | None = None
    """Its child run is stopped."""


@dataclass
class Head:
    """Where a run stands. Its size does not grow with the number of steps or items."""

    status: Status
    updated_at: float
    direction: Direction = Direction.DO
    position: int = 0
    """In the plan: going forward, the first step of the group under way."""
    cursors: dict[str, int] = field(default_factory=dict)
    """For each step under way, how many of its items have been sent; or, in a rollback, are left."""
    flights: dict[str, InFlightCall] = field(default_factory=dict)
    ended: tuple[str, ...] = ()
    """Calls whose outcome the run has yet to act on."""
    reason: Reason | None = None
    failure: Failure | None = None
    """Why the run is stopped."""
    cause: Failure | None = None
    """Why it rolls back, or will once it knows the outcome of everything that it has sent."""
    cancel: Cancel | None = None
    stops: int = 0
    """Numbers the stops, so that an action can name the one that it answers."""
    resuming: Literal["retry", "onward"] | None = None
    last_request: str | None = None
    watchers: tuple[tuple[str, str], ...] = ()
    """The client and request of everyone who waits for the run to come to rest."""
    flags: tuple[str, ...] = ()
    stop_event: str | None = None
    """Tells the event for this stop from those for others, however often it is published."""

    wake_at: float | None = None
    """The earliest of its timers."""
    check_at: float | None = None
    """It waits for an orchestrator that has its code."""
    expires_at: float | None = None
    announce_at: float | None = None
    """It came to rest on no message, so no redelivery would make up for a crash before it was announced."""
    marked_until: float | None = None
    """Timers rest until then, or until the marker comes back."""

    wanted: tuple[Lock, ...] | None = None
    locks: tuple[Lock, ...] | None = None
    """Those that it holds or is in line for. The store keeps its lock table equal to this."""
    queued: int | None = None
    """The epoch of the locks that it is in line for."""
    lock_until: float | None = None

    parent_round: tuple[Direction, int] | None = None
    hops: int | None = None
    """In a choreographed run: the length of the history in the last hop seen."""
    following: bool | None = None
    """The participants move this run, and the orchestrator only records it."""
