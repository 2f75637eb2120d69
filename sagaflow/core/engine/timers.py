"""What time does to a run: resends, deadlines, time-outs and the ends of sleeps.

A deadline measures the participant's silence, not the orchestrator's. So a timer fires only when a marker has
come back from behind the messages that were waiting, and time in which no orchestrator was looking is given back.
"""

from typing import Literal

from sagaflow.core.engine import locks
from sagaflow.core.engine.advance import advance, cancel
from sagaflow.core.engine.starts import begin
from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.head import Head
from sagaflow.core.protocol.messages import Marker
from sagaflow.core.protocol.plan import LOCAL, Kind
from sagaflow.core.protocol.status import AT_REST, FINAL, MOVING, Direction, Failure, Outcome, Reason

LATE = 2.0
"""A wake-up or a marker that is this late shows that orchestrators, or a server, were away."""
GRACE = 10.0
MARKER_RESEND = 10.0


def schedule(turn: Turn) -> None:
    """Set `wake_at` to the earliest timer."""
    head = turn.head
    times = [*_own_timers(head), *(head.flights[name].wake_at for name in _timed(turn))]
    earliest = min((time for time in times if time is not None), default=None)
    head.wake_at = earliest and max(earliest, head.marked_until or 0)


def _own_timers(head: Head) -> tuple[float | None, ...]:
    if head.status in FINAL:
        return (head.announce_at,)
    return head.announce_at, head.check_at, head.lock_until, _expiry(head)


def _expiry(head: Head) -> float | None:
    return None if head.cancel or head.cause or head.direction is Direction.UNDO else head.expires_at


def _timed(turn: Turn) -> list[str]:
    """A run that is not moving keeps asking only what it needs to learn: of settles, and of children."""
    head = turn.head
    if head.status in MOVING:
        return list(head.flights)
    if head.status in FINAL:
        return []
    return [name for name, flight in head.flights.items() if flight.settling or turn.planned(name).kind is Kind.CHILD]


def announce_again(turn: Turn) -> None:
    """For a run that a lock's grant has brought to rest. The repeat waits for a marker, which is a message."""
    if turn.head.status in AT_REST:
        turn.head.announce_at = turn.now + MARKER_RESEND


def on_wake(turn: Turn) -> None:
    head, now = turn.head, turn.now
    if head.wake_at is None or now < head.wake_at:
        return
    lanes: dict[Literal["replies", "hops", "requests"], None] = {}
    if any(time is not None and time <= now for time in _own_timers(head)):
        lanes[_reply_lane(head)] = None
    for name in _timed(turn):
        flight, kind = head.flights[name], turn.planned(name).kind
        has_deadline = kind not in LOCAL and flight.deadline_at is not None and head.status in MOVING
        if has_deadline and now - head.wake_at > LATE:
            _give_time(turn, name, (flight.deadline_at or 0) - head.wake_at)
        elif flight.wake_at is None or now < flight.wake_at:
            continue
        elif kind in LOCAL or (has_deadline and now >= (flight.deadline_at or 0)):
            lanes["requests" if kind is Kind.WAIT else _reply_lane(head)] = None
        else:
            turn.send(name)
    origin = turn.run.origin
    turn.messages += [Marker(saga=origin.saga, id=origin.id, uid=origin.uid, at=now, behind=lane) for lane in lanes]
    head.marked_until = now + MARKER_RESEND if lanes else None


def _reply_lane(head: Head) -> Literal["replies", "hops"]:
    return "hops" if head.following else "replies"


def on_marker(turn: Turn, marker: Marker) -> None:
    head = turn.head
    head.marked_until = None

    def is_due(time: float | None) -> bool:
        return time is not None and time <= marker.at

    if is_due(head.announce_at):
        head.announce_at = None
        if head.status in AT_REST:
            turn.announce()
    if head.status in FINAL:
        return
    if is_due(head.lock_until):
        waited_for = locks.names([lock for lock in head.locks or () if lock.epoch == head.queued])
        head.cause = Failure("", "lock_timeout", f"it waited too long for {waited_for}")
        turn.resume()
    elif is_due(_expiry(head)):
        turn.note("timed_out")
        cancel(turn, Failure("", "timeout", f"the run took more than {turn.run.origin.plan.timeout:g} s"))
    elif is_due(head.check_at) and not turn.run.origin.plan.steps:
        return begin(turn)
    silent = []
    for name, flight in list(head.flights.items()) if head.status in MOVING else ():
        step = turn.planned(name)
        if not is_due(flight.deadline_at) or (marker.behind == "requests") != (step.kind is Kind.WAIT):
            continue
        if step.kind is Kind.SLEEP:
            turn.conclude(name, Outcome.DONE)
        elif step.kind is Kind.WAIT:
            if not turn.run.inputs.get(name):
                turn.conclude(name, Outcome.FAILED, code="timeout", message=f"no signal within {step.timeout:g} s")
        elif turn.now - marker.at > LATE and not flight.excused:
            # The broker was away, and workers may not be back yet. Only once: the queue may just be long.
            flight.excused = True
            _give_time(turn, name)
        else:
            silent.append(name)
    _stop_for_silence(turn, silent) if silent else advance(turn)


def _stop_for_silence(turn: Turn, names: list[str]) -> None:
    silence = f"no answer within {turn.patience(names[0]).deadline:g} s"
    turn.stop(Reason.DEADLINE, Failure(names[0], Reason.DEADLINE.value, silence))
    for name in names:
        if (flight := turn.head.flights[name]).settling:
            turn.wait_for_reply(name, flight.resend_in)
        elif turn.run.origin.plan.on_deadline == "settle":
            turn.settle(name)
        elif turn.head.following:
            turn.hold(name)


def on_redelivery(turn: Turn) -> None:
    """An orchestrator died, perhaps between its commit and its publish. Send again what it owed."""
    head = turn.head
    turn.parent_is_owed = True
    if head.status in AT_REST:
        turn.announce()
    just_sent = {call.step for call in turn.entry.calls}
    for name in _timed(turn):
        # The chain, not the orchestrator, sends the commands of a run that it is following.
        ours = head.flights[name].settling or not head.following
        if ours and name not in just_sent and turn.planned(name).kind not in LOCAL:
            _give_time(turn, name)


def _give_time(turn: Turn, name: str, left: float = 0) -> None:
    flight = turn.head.flights[name]
    if flight.deadline_at is not None:
        least = min(turn.patience(name).deadline, GRACE)
        flight.deadline_at = max(flight.deadline_at, turn.now + max(left, least))
    turn.send(name)
