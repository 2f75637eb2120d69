"""What time does to a run: resends, deadlines, time-outs and the ends of sleeps.

A timer is a time in the head, and it fires in three stages:

1. `schedule` copies the earliest timer to `head.wake_at`. The orchestrator polls the store for runs that are due.
2. `on_wake` resends unanswered commands. For any other timer it sends a marker: a message from the run to itself,
   through the queue in which a reply or a signal might still be waiting.
3. `on_marker` acts on the timer, if nothing that was ahead of the marker has made that unnecessary.

So a deadline measures the participant's silence, and not the orchestrator's backlog. Nor does it measure the
participant's backlog: `resends` puts off the deadline of a command that is waiting its turn, and holds back its copies.

To add a timer of the whole run:

- Give it a field in `Head`, and list it in `_run_timers`.
- Set it where its condition begins, such as `Transition.stop`. A choreographed run gets its status from
  `following._copy_status`, and does not pass through those methods.
- Act on it in `_fire_run_timers`. Clear it there and wherever its condition ends, or it fires for ever.

A timer of one call belongs in `InFlightCall`, and in `on_wake` and `_fire_call_timers`.
"""

from sagaflow.core.engine import locks, resends
from sagaflow.core.engine.advance import advance, cancel
from sagaflow.core.engine.backlog import News
from sagaflow.core.engine.starts import begin
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.messages import Marker, MarkerQueue
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.status import FINAL, MOVING, Direction, Failure, Outcome, Reason

LATE = 2.0
"""A wake-up or a marker that is this late shows that the orchestrators, or a server, were down."""
GRACE = 10.0
"""After such an outage, a participant has at least this long to answer."""
MARKER_RESEND = 10.0


def schedule(transition: Transition) -> None:
    """Set `wake_at` to the earliest timer."""
    head = transition.head
    times = [*_run_timers(head), *(head.flights[name].wake_at for name in _timed_calls(transition))]
    times.append(head.ask_children_at)  # This one needs no marker, and `orphans.after_input` acts on it.
    earliest = min((time for time in times if time is not None), default=None)
    head.wake_at = earliest and max(earliest, head.marked_until or 0)


def tails(transition: Transition) -> list[News]:
    """The commands that this run will go on sending until they are answered."""
    return [news for name in _timed_calls(transition) if (news := resends.as_tail(transition, name))]


def _run_timers(head: Head) -> tuple[float | None, ...]:
    return () if head.status in FINAL else (head.check_at, head.lock_until, _expiry(head))


def _expiry(head: Head) -> float | None:
    """The saga's `timeout` does not apply once the run is rolling back, or has been asked to."""
    return None if head.cancel or head.cause or head.direction is Direction.UNDO else head.expires_at


def _timed_calls(transition: Transition) -> list[str]:
    """The calls whose timers are running. In a stopped or pending run, those are only settles and children."""
    head = transition.head
    if head.status in MOVING:
        return list(head.flights)
    if head.status in FINAL:
        return []
    return [
        name for name, flight in head.flights.items() if flight.settling or transition.planned(name).kind is Kind.CHILD
    ]


def _is_due(time: float | None, now: float) -> bool:
    return time is not None and time <= now


def on_wake(transition: Transition) -> None:
    head, now = transition.head, transition.now
    if head.wake_at is None or now < head.wake_at:
        return
    reply_queue = transition.mode.reply_queue(head)
    marker_queues: dict[MarkerQueue, None] = {}
    if any(_is_due(time, now) for time in _run_timers(head)):
        marker_queues[reply_queue] = None
    for name in _timed_calls(transition):
        flight, kind = head.flights[name], transition.planned(name).kind
        has_deadline = kind not in LOCAL and flight.deadline_at is not None and head.status in MOVING
        if has_deadline and now - head.wake_at > LATE:
            # The time in which no orchestrator was looking does not count against the participant.
            _extend_and_resend(transition, name, (flight.deadline_at or 0) - head.wake_at)
        elif not _is_due(flight.wake_at, now):
            continue
        elif kind is Kind.WAIT:
            marker_queues["requests"] = None
        elif kind is Kind.SLEEP:
            marker_queues[reply_queue] = None
        elif not (has_deadline and _is_due(flight.deadline_at, now)):
            resends.resend(transition, name)
        elif not resends.put_off_deadline(transition, name):
            marker_queues[reply_queue] = None
    origin = transition.run.origin
    for queue in marker_queues:
        transition.messages.append(Marker(saga=origin.saga, id=origin.id, uid=origin.uid, at=now, behind=queue))
    head.marked_until = now + MARKER_RESEND if marker_queues else None


def on_marker(transition: Transition, marker: Marker) -> None:
    """Fire the timers that were due when the marker was sent, and still are."""
    transition.head.marked_until = None
    if transition.head.status in FINAL:
        return
    _fire_run_timers(transition, marker.at)
    if silent := _fire_call_timers(transition, marker):
        _stop_for_silence(transition, silent)
    else:
        advance(transition)


def _fire_run_timers(transition: Transition, at: float) -> None:
    head, plan = transition.head, transition.run.origin.plan
    if _is_due(head.lock_until, at):
        waited_for = locks.names([lock for lock in head.locks or () if lock.epoch == head.queued])
        head.cause = Failure("", "lock_timeout", f"it waited too long for {waited_for}")
        transition.resume()
    elif _is_due(_expiry(head), at):
        transition.note("timed_out")
        cancel(transition, Failure("", "timeout", f"the run took more than {plan.timeout:g} s"))
    elif _is_due(head.check_at, at) and not transition.run.origin.has_plan:
        begin(transition)


def _fire_call_timers(transition: Transition, marker: Marker) -> list[str]:
    """End the sleeps and waits that are over. Return the commands that have passed their deadline."""
    head, silent = transition.head, []
    for name, flight in list(head.flights.items()) if head.status in MOVING else ():
        step = transition.planned(name)
        # Only a marker behind the requests can end a wait, since signals come that way. The rest need the replies.
        came_by_its_queue = (marker.behind == "requests") == (step.kind is Kind.WAIT)
        if not (came_by_its_queue and _is_due(flight.deadline_at, marker.at)):
            continue
        if step.kind is Kind.SLEEP:
            transition.end_local_call(name, Outcome.DONE)
        elif step.kind is Kind.WAIT:
            if not transition.run.inputs.get(name):
                message = f"no signal within {step.timeout:g} s"
                transition.end_local_call(name, Outcome.FAILED, code="timeout", message=message)
        elif resends.put_off_deadline(transition, name):
            continue
        elif transition.now - marker.at > LATE and not flight.excused:
            # The broker may have been down, and the workers may not be back yet. This is allowed only once, because
            # a long queue makes a marker late too.
            flight.excused = True
            _extend_and_resend(transition, name)
        else:
            silent.append(name)
    return silent


def _stop_for_silence(transition: Transition, names: list[str]) -> None:
    silence = f"no answer within {transition.policy(names[0]).deadline:g} s"
    transition.stop(Reason.DEADLINE, Failure(names[0], Reason.DEADLINE.value, silence))
    for name in names:
        if (flight := transition.head.flights[name]).settling:
            transition.set_resend_timer(name, flight.resend_in)
        elif transition.run.origin.plan.on_deadline == "settle":
            transition.settle(name)
        else:
            transition.mode.after_deadline(transition, name)


def _extend_and_resend(transition: Transition, name: str, time_left: float = 0) -> None:
    flight = transition.head.flights[name]
    least = min(transition.policy(name).deadline, GRACE)
    flight.deadline_at = max(flight.deadline_at or 0, transition.now + max(time_left, least))
    resends.resend(transition, name)
