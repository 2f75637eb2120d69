"""What time does to a run: resends and deadlines.

A deadline measures the participant's silence, not the orchestrator's. So it fires only when a marker has come
back through the reply queue, and time in which no orchestrator was looking is given back.
"""

from dataclasses import replace

from sagaflow.core.errors import InvalidInput
from sagaflow.core.limits import describe
from sagaflow.core.messages import Marker
from sagaflow.core.state import AT_REST, Failure, Reason, Status
from sagaflow.core.turn import Turn

LATE = 2.0
"""A wake-up or a marker that is this late shows that orchestrators, or a server, were away."""
GRACE = 10.0
MARKER_RESEND = 10.0


def on_wake(turn: Turn) -> None:
    head = turn.head
    if head.wake_at is None or turn.now < head.wake_at:
        return
    if head.status is Status.PENDING:
        _begin(turn)
    elif not turn.in_flight:
        turn.go_on()
    elif head.status is Status.STOPPED:
        turn.send()
    elif turn.now - head.wake_at > LATE:
        _give_time(turn, head.deadline_at - head.wake_at)
    elif turn.now < head.deadline_at:
        turn.send()
    else:
        origin = turn.run.origin
        turn.messages.append(Marker(saga=origin.saga, id=origin.id, uid=origin.uid, at=turn.now))
        head.wake_at = turn.now + MARKER_RESEND


def on_marker(turn: Turn, marker: Marker) -> None:
    head = turn.head
    if head.status in AT_REST or not turn.in_flight or marker.at < head.deadline_at:
        return
    if turn.now - marker.at > LATE and not head.excused:
        # The broker was away, and workers may not be back yet. Only once: the queue may just be long.
        head.excused = True
        return _give_time(turn)
    silence = f"no answer within {turn.patience.deadline:g} s"
    turn.stop(Reason.DEADLINE, Failure(turn.step.name, Reason.DEADLINE.value, silence))
    if head.settling:
        turn.wait_for_reply(head.resend_in)
    elif turn.run.origin.plan.on_deadline == "settle":
        turn.settle()


def on_redelivery(turn: Turn) -> None:
    """An orchestrator died, perhaps between its commit and its publish. Send again what it owed."""
    if turn.head.status in AT_REST:
        turn.tell_watchers()
    if turn.in_flight and turn.head.wake_at is not None:
        _give_time(turn)


def _give_time(turn: Turn, left: float = 0) -> None:
    least = min(turn.patience.deadline, GRACE)
    turn.head.deadline_at = max(turn.head.deadline_at, turn.now + max(left, least))
    turn.send()


def _begin(turn: Turn) -> None:
    if turn.saga is None:
        return
    origin = turn.run.origin = turn.entry.origin = replace(turn.run.origin, plan=turn.saga.plan)
    turn.resume()
    if turn.run.revision:  # It was recorded by a process that lacked the model, so its input is unchecked.
        try:
            sent, origin.input = origin.input, turn.saga.input.normalise(origin.input)
        except InvalidInput as error:
            failure = Failure(turn.step.name, Reason.DEFINITION_ERROR.value, describe(error))
            return turn.stop(Reason.DEFINITION_ERROR, failure)
        origin.sent_input = None if origin.input == sent else sent
    turn.go_on()
