"""Rolling a run back.

- It begins only when the outcome of everything that was sent is known. Until then nothing new is sent.
- Only a step that is known to be done is compensated. Doubt stops the run.
- Compensations go in reverse, one at a time. They need none of the definition's code.
"""

from sagaflow.core.engine import evidence
from sagaflow.core.engine.failure_policy import calls_in_doubt, resend_or_stop, stop_if_blocked
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.plan import LOCAL
from sagaflow.core.protocol.status import Direction, Status


def prepare(transition: Transition) -> bool:
    """Settle what is in flight. Returns whether every outcome is known, so that the rollback may begin."""
    head, retrying = transition.head, transition.finish_resuming()
    for name, flight in list(head.flights.items()):
        if retrying and flight.stuck:
            transition.send_new_round(transition.call(name), settle=True)  # The new round retries the child.
        elif retrying or not (flight.settling or flight.insisted):
            transition.settle(name)
    evidence.settle_rest_of_group(transition)
    for call in calls_in_doubt(transition) if retrying else ():
        transition.send_new_round(call, settle=transition.mode.settles_before_retry(head))
        head.flights[call.step].insisted = True
    if stop_if_blocked(transition, calls_in_doubt(transition)) or head.flights:
        return False
    return not evidence.stop_if_passed_over(transition)


def begin(transition: Transition) -> None:
    head = transition.head
    group = transition.run.origin.plan.groups.get(head.position, ())
    head.position, head.cursors, head.ended = head.position + len(group) - 1, {}, ()
    head.direction = Direction.UNDO
    transition.set_status(Status.COMPENSATING)
    transition.note("rolling_back")


def undo_next(transition: Transition) -> None:
    """Send the compensation of the last step that is done and not yet undone, or else end the run."""
    head, run = transition.head, transition.run
    if not resend_or_stop(transition) or head.flights:
        return
    head.ended = ()
    while head.position >= 0:
        step = run.origin.plan.steps[head.position]
        left = 0 if step.keep or step.kind in LOCAL else head.cursors.get(step.name, run.size(step))
        for index in reversed(range(left)):
            if run.is_done(name := step.item(index)):
                head.cursors = {step.name: index}
                return transition.send_first(name)
        head.position -= 1
    if not evidence.stop_if_passed_over(transition):
        transition.end(Status.COMPENSATED)
