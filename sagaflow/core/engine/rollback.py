"""Rolling a run back.

- It begins only when the outcome of everything that was sent is known. Until then nothing new is sent.
- Only a step that is known to be done is compensated. Doubt stops the run.
- Compensations go in reverse, one at a time. They need none of the definition's code.
"""

from sagaflow.core.engine.failure_policy import clear_the_way, doubts, stop_if_held
from sagaflow.core.engine.transition import Turn
from sagaflow.core.protocol.plan import LOCAL
from sagaflow.core.protocol.status import Direction, Status


def prepare(turn: Turn) -> bool:
    """Settle what is in flight. Returns whether every outcome is known, so that the rollback may begin."""
    head, retrying = turn.head, turn.pick_up()
    for name, flight in list(head.flights.items()):
        if retrying and flight.stuck:
            turn.send_again(turn.call(name), settle=True)  # The new round retries the child.
        elif retrying or not (flight.settling or flight.insisted):
            turn.settle(name)
    for call in doubts(turn) if retrying else ():
        turn.send_again(call, settle=bool(head.following))
        head.flights[call.step].insisted = True
    return not stop_if_held(turn, doubts(turn)) and not head.flights


def begin(turn: Turn) -> None:
    head = turn.head
    group = turn.run.origin.plan.groups.get(head.position, ())
    head.position, head.cursors, head.ended = head.position + len(group) - 1, {}, ()
    head.status, head.direction = Status.COMPENSATING, Direction.UNDO
    turn.note("rolling_back")


def undo_next(turn: Turn) -> None:
    head, run = turn.head, turn.run
    if not clear_the_way(turn) or head.flights:
        return
    head.ended = ()
    while head.position >= 0:
        step = run.origin.plan.steps[head.position]
        left = 0 if step.keep or step.kind in LOCAL else head.cursors.get(step.name, run.size(step))
        for index in reversed(range(left)):
            if run.is_done(name := step.item(index)):
                head.cursors = {step.name: index}
                return turn.send_first(name)
        head.position -= 1
    turn.end(Status.COMPENSATED)
