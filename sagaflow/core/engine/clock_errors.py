"""Bringing back the timers of a run that was last written by a clock that was ahead.

Nobody knows how far ahead it was, or which timers it set. So each timer is cut to its whole length from now, and none
fires early. A sleep is left as it is, because its end may be a date.
"""

from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.limits import CLOCK_TOLERANCE
from sagaflow.core.protocol.plan import Kind


def bring_back(transition: Transition) -> None:
    head, now = transition.head, transition.now
    if head.updated_at <= now + CLOCK_TOLERANCE:
        return

    def cut(timer: float | None, length: float | None) -> float | None:
        return timer if timer is None or length is None else min(timer, now + length)

    head.updated_at, head.marked_until = now, None
    head.check_at, head.ask_children_at = cut(head.check_at, 0), cut(head.ask_children_at, 0)
    head.expires_at = cut(head.expires_at, transition.run.origin.plan.timeout)
    head.lock_until = cut(head.lock_until, max((lock.timeout or 0 for lock in head.locks or ()), default=None))
    for name, flight in head.flights.items():
        if (step := transition.planned(name)).kind is Kind.WAIT:
            flight.deadline_at = flight.wake_at = cut(flight.deadline_at, step.timeout)
        elif step.kind is not Kind.SLEEP:
            # It is sent again at once, so a participant that waits for its next attempt extends the deadline again.
            flight.deadline_at = cut(flight.deadline_at, transition.policy(name).deadline)
            flight.wake_at = cut(flight.wake_at, 0)
