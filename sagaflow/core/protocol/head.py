"""Where a run stands now. The head is replaced on each change, while the journal only grows.

The names of the fields are part of the storage and wire formats.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from sagaflow.core.protocol.evidence import Evidence
from sagaflow.core.protocol.limits import Count, Name, Seconds, Time
from sagaflow.core.protocol.status import Cancel, Direction, Failure, Reason, Status
from sagaflow.core.protocol.structs import FrozenStruct, Struct


class InFlightCall(Struct):
    """A call that has been sent and has no outcome yet."""

    deadline_at: Time | None = None
    """None for a child run, which has deadlines of its own, and for a wait with no time-out."""
    wake_at: Time | None = None
    """When to send it again, or its deadline if that is sooner."""
    resend_in: Seconds = 0
    """The length of the present wait for a reply. The next wait is three times as long."""
    settling: bool = False
    """What was last sent is a settle, not a command."""
    insisted: bool = False
    """A person retried it to learn its outcome, so a rollback that is waiting to begin does not settle it."""
    excused: bool = False
    """Its deadline has been extended once already, because of an outage."""
    stuck: Reason | None = None
    """Why its child run is stopped, if it is."""
    queued_at: Time | None = None
    """Its place in its participant's queue, which is when it was sent. None once it is known to have begun."""
    requeued_at: Time | None = None
    """Its later place: that of its next attempt, or of the first copy that was sent because it may have been lost."""
    held_back: bool | None = None
    """Its last copy was not sent, because the participant had not got to the original."""


class Lock(FrozenStruct, frozen=True):
    key: str
    limit: int | None = None
    """None for an exclusive lock."""
    timeout: Seconds | None = None
    epoch: int = 0
    """Differs each time that the run joins the line, so that a grant for an earlier time is ignored."""


class Head(Struct, kw_only=True):
    """Its size does not grow with the number of steps or items."""

    status: Status

    # How far the run has got through its plan.
    direction: Direction = Direction.DO
    position: int = 0
    """An index into the plan's steps. Going forward, it is the first step of the group that is under way."""
    cursors: dict[str, int] = field(default_factory=dict)
    """For each step under way, how many of its items have been sent. In a rollback, how many are left."""
    flights: dict[str, InFlightCall] = field(default_factory=dict)
    """The calls in flight, by name."""
    ended: tuple[str, ...] = ()
    """The calls that have an outcome which the run has not acted on yet."""

    # What has stopped the run or turned it back, and what people have done about that.
    reason: Reason | None = None
    failure: Failure | None = None
    """What stopped the run."""
    cause: Failure | None = None
    """Why the run rolls back, or will as soon as it knows the outcome of everything that it has sent."""
    cancel: Cancel | None = None
    stops: Count = 0
    """Numbers the stops, so that an action can name the one that it answers."""
    stop_event: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,22}\Z")] | None = None
    """The suffix of the id of this stop's `RunStopped` event. It differs for each stop."""
    resuming: Literal["retry", "onward"] | None = None
    """The run has resumed and has not restarted its timers yet, perhaps because it waits for locks. "retry" then sends
    its calls again, and "onward" only goes on."""
    flags: tuple[str, ...] = ()
    """Late replies that contradict what the run acted on."""
    lost: bool | None = None
    """The database lost the run, and it has been recorded again with no input. See `engine.rewinds`."""
    last_request: str | None = None
    """The last action, in a run that schema 1 stored. It is only read: the journal now lists every action."""

    # The timers of the whole run. Those of one call are in its `InFlightCall`. All are seconds since 1970.
    wake_at: Time | None = None
    """The earliest of all the timers. The store finds the runs that are due by this."""
    check_at: Time | None = None
    """When to look again for an orchestrator that has the run's version of the saga."""
    expires_at: Time | None = None
    """When the saga's `timeout` runs out."""
    lock_until: Time | None = None
    """When to give up waiting for locks."""
    ask_children_at: Time | None = None
    """In an abandoned run that keeps its locks: when to ask its children again whether they have come to rest."""
    ask_children_in: Seconds | None = None
    """The length of that wait. The next is three times as long."""
    marked_until: Time | None = None
    """A marker is on its way. No timer fires until it arrives, or until this time, when another is sent."""

    # What it has to do with locks.
    wanted: tuple[Lock, ...] | None = None
    """The locks that the saga's key functions ask for. None until they have been called."""
    locks: tuple[Lock, ...] | None = None
    """Those that the run holds or is in line for. The store keeps its lock table equal to this."""
    queued: int | None = None
    """The epoch of the locks that the run is in line for."""

    # Who is told when the run comes to rest.
    watchers: tuple[tuple[Name, Name], ...] = ()
    """The client and request of everyone who is waiting for it."""
    parent_round: tuple[Direction, int] | None = None
    """In a child run: the direction and round of the latest command from its parent."""
    parent_failure: Failure | None = None
    """In a child run that rolls back because its parent does: what began the parent's rollback."""
    callers: tuple[Evidence, ...] | None = None
    """In a child run: the latest call of each run above it. Participants keep them, as evidence for those runs."""
    orphaned: bool | None = None
    """In a child run: a run above it has been abandoned, and keeps its locks until this one has come to rest."""

    # The state of `core.choreography`, which is empty in an orchestrated run.
    hops: Count | None = None
    """Not a count of hops: the number of history lines in the furthest hop that has been seen."""
    following: bool | None = None
    """The participants move this run, and the orchestrator only records it."""

    updated_at: Time
    """It stays last, where wake_future_runs.sql looks for it."""

    def name_stop(self) -> None:
        """Count a new stop, and give it a name that differs from those of the stops that participants have made."""
        self.stops += 1
        self.stop_event = f"stop-{self.hops or 0:x}-{self.stops:x}"
