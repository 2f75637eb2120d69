"""What is known of the queues of commands, by which a run tells a command that waits its turn from a silent one.

A command's place in its queue is the time at which it was sent. Each reply shows that the participant has got to that
place, and the replies to all runs add up to a `Backlog`. The rules only read it, and return what they have seen for
the caller to add. Where nothing is known, a deadline runs from the sending and every command is sent again.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sagaflow.core.protocol.head import InFlightCall
from sagaflow.core.protocol.messages import Reply
from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import Direction, Outcome

DISORDER = 2.0
"""Commands that were sent this close together may be in either order, because several processes publish them."""
PRECISION = 1 / 8
"""Replies that are close together in time are kept as one. This is the most error allowed, as a share of their age."""
MAX_SIGHTINGS = 256
TAIL_MARGIN = 10.0
"""The most time that the last command's run is given to wake, and its orchestrator to tell the others."""


class Sighting(NamedTuple):
    """The participant was working at this time on the command that has this place."""

    at: float
    place: float
    is_outcome: bool = False


class Tail(NamedTuple):
    """A command that is sent again until it is answered. Its answer will show whether any ahead of it were lost."""

    place: float
    at: float
    until: float
    """If this has not been renewed by then, its run has stopped sending it."""


@dataclass(frozen=True)
class Backlog:
    sightings: tuple[Sighting, ...] = ()
    """Newest first. Each has an earlier place than the one before it, and so is the last news of all such places."""
    reached: float = 0
    """The latest place that the participant has got to."""
    tail: Tail | None = None
    answered_at: float = 0
    """When a command last got its outcome. Unlike heartbeats and retries, those cannot go on for ever."""

    def last_worked_ahead_of(self, place: float) -> float | None:
        return next((one.at for one in self.sightings if one.place <= place + DISORDER), None)

    def has_passed(self, place: float) -> bool:
        """If so, the command at that place has begun or is lost."""
        return self.reached > place

    def is_draining_towards(self, place: float, since: float) -> bool:
        return self.answered_at > since and self.reached <= place + DISORDER

    def has_tail_behind(self, place: float, at: float) -> bool:
        return self.tail is not None and self.tail.place > place and self.tail.until > at


Backlogs: TypeAlias = Mapping[str, Backlog]
"""By `queue_name`."""
News: TypeAlias = tuple[str, Sighting | Tail]


def queue_name(contract: str, direction: Direction, *, settle: bool) -> str:
    return f"{Direction.UNDO if settle else direction}.{contract}"


def place_of(flight: InFlightCall) -> float | None:
    """None if it is not waiting in a queue."""
    return flight.requeued_at or flight.queued_at


# What a run sees


def sighting_in(run: RunState, reply: Reply, now: float) -> Iterator[News]:
    """Only a reply to a call in flight counts, because a stuck worker can still repeat old replies."""
    flight, call = run.head.flights.get(reply.step), run.calls.get((reply.step, reply.direction))
    step = run.origin.plan.find(reply.step)
    if not (flight and call and step) or (reply.direction, reply.contract) != (run.head.direction, step.contract):
        return
    # The reply may be to an earlier round, or to the command that a settle asks about. Those were queued earlier.
    is_to_latest = reply.round == call.round and (not flight.settling or reply.outcome is Outcome.BLOCKED)
    place = flight.queued_at if is_to_latest and flight.queued_at else call.sent_at
    name = queue_name(reply.contract, reply.direction, settle=flight.settling and is_to_latest)
    is_outcome = reply.outcome not in (Outcome.ALIVE, Outcome.RETRYING)
    yield name, Sighting(now - (reply.running_for or 0), _plausible(place, now), is_outcome)


def tail_of(flight: InFlightCall, now: float) -> Tail | None:
    if flight.queued_at is None or flight.wake_at is None or flight.held_back:
        return None
    return Tail(_plausible(flight.queued_at, now), now, flight.wake_at + min(flight.resend_in, TAIL_MARGIN))


def _plausible(place: float, now: float) -> float:
    """A choreography's places come from other processes, and one in the future would pass every command."""
    return place if 0 <= place <= now + DISORDER else now


# Adding it up


def backlog_from(news: list[Sighting | Tail]) -> Backlog:
    sightings = [one for one in news if isinstance(one, Sighting)]
    tail = max((one for one in news if isinstance(one, Tail)), default=None)
    answered_at = max((one.at for one in sightings if one.is_outcome), default=0)
    return Backlog(_thin(sightings), max((one.place for one in sightings), default=0), tail, answered_at)


def merge(one: Backlog, other: Backlog) -> Backlog:
    """All that either knows. The later command is the tail, unless it had lapsed when the other was sent."""
    tails = sorted(filter(None, (one.tail, other.tail)))
    tail = None if not tails else tails[0] if tails[-1].until < tails[0].at else tails[-1]
    reached, answered_at = max(one.reached, other.reached), max(one.answered_at, other.answered_at)
    return Backlog(_thin([*one.sightings, *other.sightings]), reached, tail, answered_at)


def _thin(sightings: list[Sighting]) -> tuple[Sighting, ...]:
    kept: list[Sighting] = []
    for one in sorted(sightings, key=lambda one: (-one.at, one.place)):
        if kept and one.place >= kept[-1].place:
            continue
        if len(kept) > 1 and kept[-2].at - one.at < max(PRECISION * (kept[0].at - kept[-2].at), 0.05):
            kept.pop()
        kept.append(one)
    return tuple(kept[:MAX_SIGHTINGS])
