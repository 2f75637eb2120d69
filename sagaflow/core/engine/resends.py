"""What a command's timers do while it may be waiting in its queue. `backlog` has the evidence.

- Its silence is counted from when its participant last worked on a command ahead of it.
- Only the last command in a queue is sent again. If the queue has lost its contents, the answer to that copy passes
  all the others, and each is then sent again.
"""

from sagaflow.core.engine.backlog import Backlog, News, place_of, queue_name, tail_of
from sagaflow.core.engine.transition import LONGEST_RESEND, Transition


def _queue(transition: Transition, name: str) -> str:
    head = transition.head
    return queue_name(transition.planned(name).contract, head.direction, settle=head.flights[name].settling)


def _backlog(transition: Transition, name: str) -> Backlog:
    return transition.backlogs.get(_queue(transition, name)) or Backlog()


def as_tail(transition: Transition, name: str) -> News | None:
    tail = tail_of(transition.head.flights[name], transition.now)
    return tail and (_queue(transition, name), tail)


def resend(transition: Transition, name: str) -> None:
    """Send a copy of a call in flight, unless the original is taken to be still unread."""
    flight, backlog, now = transition.head.flights[name], _backlog(transition, name), transition.now
    if flight.queued_at is None:
        return transition.send(name)
    place, deadline = flight.requeued_at or flight.queued_at, transition.policy(name).deadline
    is_passed = backlog.has_passed(place)
    # The order of a burst is uncertain, and so is a copy's place. While their neighbours are answered, they wait.
    is_unsure = is_passed or flight.requeued_at is not None
    if (is_unsure and backlog.is_draining_towards(place, now - min(flight.resend_in, deadline) / 2)) or (
        not is_passed and backlog.has_tail_behind(place, flight.wake_at or now)
    ):
        # The first wait is repeated, so that each later look comes soon after one of the tail's copies.
        wait, flight.held_back = flight.resend_in * (3 if flight.held_back else 1), True
        return transition.set_resend_timer(name, min(wait, LONGEST_RESEND, deadline / 3))
    # The copy joins the back of the queue. Only the first counts as a new place, or a handler that hangs and does not
    # say that it has begun would never be found silent.
    if is_passed and flight.requeued_at is None:
        flight.requeued_at = now
        if flight.held_back:
            flight.deadline_at = max(flight.deadline_at or 0, now + deadline)
    flight.held_back = None
    transition.send(name)


def put_off_deadline(transition: Transition, name: str) -> bool:
    """The command's deadline has come. Return whether it has a later one, because it has been waiting its turn."""
    flight, backlog, now = transition.head.flights[name], _backlog(transition, name), transition.now
    if (place := place_of(flight)) is None:
        return False
    if (worked_at := backlog.last_worked_ahead_of(place)) is not None:
        flight.deadline_at = max(flight.deadline_at or 0, worked_at + transition.policy(name).deadline)
    is_put_off = (flight.deadline_at or 0) > now
    is_owed_a_copy = flight.held_back and flight.requeued_at is None and backlog.has_passed(place)
    # A deadline can be put off many times, and must not bring a copy each time.
    if is_owed_a_copy or (is_put_off and now >= place + flight.resend_in):
        resend(transition, name)
    elif is_put_off:
        flight.wake_at = min(place + flight.resend_in, flight.deadline_at or 0)
    return is_put_off or bool(is_owed_a_copy)
