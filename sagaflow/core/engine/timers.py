"""What time does to a run: resends, deadlines, time-outs and the ends of sleeps.

A deadline measures the participant's silence, not the orchestrator's. So a timer fires only when a marker has
come back from behind the messages that were waiting, and time in which no orchestrator was looking is given back.
"""

from typing import Literal

from sagaflow.core.engine import locks
from sagaflow.core.engine.advance import advance, cancel
from sagaflow.core.engine.starts import begin
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.messages import Marker
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.status import AT_REST, FINAL, MOVING, Direction, Failure, Outcome, Reason

LATE = 2.0
"""A wake-up or a marker that is this late shows that orchestrators, or a server, were away."""
GRACE = 10.0
MARKER_RESEND = 10.0


def schedule(transition: Transition) -> None:
    """Set `wake_at` to the earliest timer."""
    head = transition.head
    times = [*_own_timers(head), *(head.flights[name].wake_at for name in _timed(transition))]
    earliest = min((time for time in times if time is not None), default=None)
    head.wake_at = earliest and max(earliest, head.marked_until or 0)


def _own_timers(head: Head) -> tuple[float | None, ...]:
    if head.status in FINAL:
        return (head.announce_at,)
    return head.announce_at, head.check_at, head.lock_until, _expiry(head)


def _expiry(head: Head) -> float | None:
    return None if head.cancel or head.cause or head.direction is Direction.UNDO else head.expires_at


def _timed(transition: Transition) -> list[str]:
    """A run that is not moving keeps asking only what it needs to learn: of settles, and of children."""
    head = transition.head
    if head.status in MOVING:
        return list(head.flights)
    if head.status in FINAL:
        return []
    return [
        name for name, flight in head.flights.items() if flight.settling or transition.planned(name).kind is Kind.CHILD
    ]


def announce_again(transition: Transition) -> None:
    """For a run that a lock's grant has brought to rest. The repeat waits for a marker, which is a message."""
    if transition.head.status in AT_REST:
        transition.head.announce_at = transition.now + MARKER_RESEND


def on_wake(transition: Transition) -> None:
    head, now = transition.head, transition.now
    if head.wake_at is None or now < head.wake_at:
        return
    lanes: dict[Literal["replies", "hops", "requests"], None] = {}
    if any(time is not None and time <= now for time in _own_timers(head)):
        lanes[_reply_lane(head)] = None
    for name in _timed(transition):
        flight, kind = head.flights[name], transition.planned(name).kind
        has_deadline = kind not in LOCAL and flight.deadline_at is not None and head.status in MOVING
        if has_deadline and now - head.wake_at > LATE:
            _give_time(transition, name, (flight.deadline_at or 0) - head.wake_at)
        elif flight.wake_at is None or now < flight.wake_at:
            continue
        elif kind in LOCAL or (has_deadline and now >= (flight.deadline_at or 0)):
            lanes["requests" if kind is Kind.WAIT else _reply_lane(head)] = None
        else:
            transition.send(name)
    origin = transition.run.origin
    transition.messages += [
        Marker(saga=origin.saga, id=origin.id, uid=origin.uid, at=now, behind=lane) for lane in lanes
    ]
    head.marked_until = now + MARKER_RESEND if lanes else None


def _reply_lane(head: Head) -> Literal["replies", "hops"]:
    return "hops" if head.following else "replies"


def on_marker(transition: Transition, marker: Marker) -> None:
    head = transition.head
    head.marked_until = None

    def is_due(time: float | None) -> bool:
        return time is not None and time <= marker.at

    if is_due(head.announce_at):
        head.announce_at = None
        if head.status in AT_REST:
            transition.announce_rest()
    if head.status in FINAL:
        return
    if is_due(head.lock_until):
        waited_for = locks.names([lock for lock in head.locks or () if lock.epoch == head.queued])
        head.cause = Failure("", "lock_timeout", f"it waited too long for {waited_for}")
        transition.resume()
    elif is_due(_expiry(head)):
        transition.note("timed_out")
        cancel(transition, Failure("", "timeout", f"the run took more than {transition.run.origin.plan.timeout:g} s"))
    elif is_due(head.check_at) and not transition.run.origin.plan.steps:
        return begin(transition)
    silent = []
    for name, flight in list(head.flights.items()) if head.status in MOVING else ():
        step = transition.planned(name)
        if not is_due(flight.deadline_at) or (marker.behind == "requests") != (step.kind is Kind.WAIT):
            continue
        if step.kind is Kind.SLEEP:
            transition.end_local_call(name, Outcome.DONE)
        elif step.kind is Kind.WAIT:
            if not transition.run.inputs.get(name):
                transition.end_local_call(
                    name, Outcome.FAILED, code="timeout", message=f"no signal within {step.timeout:g} s"
                )
        elif transition.now - marker.at > LATE and not flight.excused:
            # The broker was away, and workers may not be back yet. Only once: the queue may just be long.
            flight.excused = True
            _give_time(transition, name)
        else:
            silent.append(name)
    _stop_for_silence(transition, silent) if silent else advance(transition)


def _stop_for_silence(transition: Transition, names: list[str]) -> None:
    silence = f"no answer within {transition.policy(names[0]).deadline:g} s"
    transition.stop(Reason.DEADLINE, Failure(names[0], Reason.DEADLINE.value, silence))
    for name in names:
        if (flight := transition.head.flights[name]).settling:
            transition.wait_for_reply(name, flight.resend_in)
        elif transition.run.origin.plan.on_deadline == "settle":
            transition.settle(name)
        elif transition.head.following:
            transition.hold(name)


def on_redelivery(transition: Transition) -> None:
    """An orchestrator died, perhaps between its commit and its publish. Send again what it owed."""
    head = transition.head
    transition.parent_is_owed = True
    if head.status in AT_REST:
        transition.announce_rest()
    just_sent = {call.step for call in transition.entry.calls}
    for name in _timed(transition):
        # The chain, not the orchestrator, sends the commands of a run that it is following.
        ours = head.flights[name].settling or not head.following
        if ours and name not in just_sent and transition.planned(name).kind not in LOCAL:
            _give_time(transition, name)


def _give_time(transition: Transition, name: str, left: float = 0) -> None:
    flight = transition.head.flights[name]
    if flight.deadline_at is not None:
        least = min(transition.policy(name).deadline, GRACE)
        flight.deadline_at = max(flight.deadline_at, transition.now + max(left, least))
    transition.send(name)
