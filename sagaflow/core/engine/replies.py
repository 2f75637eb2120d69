"""What a participant's reply does to a run.

`done` counts in any round, and every other outcome only in the current one. A reply is recorded whatever the
run's status, but moves a stopped run only if that was waiting for nothing else.
"""

from copy import copy

from sagaflow.core.engine.advance import advance_after_outcome
from sagaflow.core.engine.failure_policy import failure_of, rolls_back, stop_at
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.messages import Reply
from sagaflow.core.protocol.plan import Kind
from sagaflow.core.protocol.state import StepCall
from sagaflow.core.protocol.status import FINAL, IN_DOUBT, MOVING, NOT_DONE, Cancel, Direction, Outcome, Status


def on_reply(transition: Transition, reply: Reply) -> None:
    """Pass the reply on as an outcome or as progress, unless it answers nothing that the run has sent."""
    call = transition.run.calls.get((reply.step, reply.direction))
    if call is None or reply.round > call.round or Outcome.SKIPPED in (reply.outcome, call.outcome):
        return
    planned = transition.planned(reply.step)
    if planned.contract != reply.contract or planned.kind not in (Kind.STEP, Kind.ROLLBACK):
        return
    if reply.round < call.round and reply.outcome is not Outcome.DONE:
        return
    if reply.outcome is not Outcome.ALIVE and reply.outcome is not Outcome.RETRYING:
        on_outcome(transition, call, reply)
    elif call.outcome is None and call.step in transition.head.flights:
        _on_progress(transition, call, reply)


def _on_progress(transition: Transition, call: StepCall, reply: Reply) -> None:
    """A heartbeat or a scheduled retry starts the deadline afresh. The next attempt may have to wait its turn."""
    flight, wait = transition.head.flights[call.step], reply.wait or 0
    if not flight.settling:
        flight.queued_at = flight.held_back = None
        flight.requeued_at = transition.now + wait if reply.outcome is Outcome.RETRYING else None
    if reply.code == "deferred" and not reply.attempts:
        if call.message != reply.message:
            transition.note("deferred", _record_details(transition, call, reply), reply.message)
    elif reply.outcome is Outcome.RETRYING and reply.attempts > call.attempts:
        # The history takes each of the first attempts, then fewer, so that endless retries do not fill it.
        sampled = reply.attempts <= 20 or reply.attempts.bit_length() > call.attempts.bit_length()
        if sampled:
            text = f"attempt {reply.attempts}, next in {wait:.3g} s: {reply.message or reply.code}"
            transition.note("retrying", _record_details(transition, call, reply), text)
    if transition.head.status in MOVING:
        silent_from = transition.now + wait - (reply.running_for or 0)
        flight.deadline_at = max(flight.deadline_at or 0, silent_from + transition.policy(call.step).deadline)
        if not flight.settling and reply.running_for is None:
            transition.set_resend_timer(call.step, after=wait)


def on_outcome(transition: Transition, old: StepCall, reply: Reply) -> None:
    """Record how a call ended, and move the run on. `advance` sends the next command."""
    head = transition.head
    if (call := _record_outcome(transition, old, reply)) is None or call.direction is not head.direction:
        return
    flight = head.flights.get(call.step)
    if flight:
        transition.mark_ended(call.step)
    if call.step not in head.ended or head.status in FINAL:
        return
    transition.mode.after_outcome(transition, call)
    if call.outcome in IN_DOUBT:
        # With on_error="compensate", the run stops now and rolls back as soon as the outcome is known.
        answers_a_command = head.status in MOVING and flight and not flight.settling
        if answers_a_command and not head.cancel and not head.cause and rolls_back(transition.run, call):
            head.cancel, head.cause = Cancel.REQUESTED, failure_of(call)
        if head.status is Status.STOPPED:
            return stop_at(transition, call)
    advance_after_outcome(transition)


def _record_outcome(transition: Transition, call: StepCall, reply: Reply) -> StepCall | None:
    """Record the outcome if it is news, and flag the run if it contradicts what the run was told before."""
    if call.outcome is Outcome.DONE:
        if call.resolved_by and reply.outcome in NOT_DONE:
            _flag(transition, call, f"was resolved as done by {call.resolved_by}, but then answered {reply.outcome}")
        elif call.resolved_by and reply.outcome is Outcome.DONE:
            if call.direction is Direction.DO and reply.result != call.result:
                _flag(transition, call, f"answered with another result than the one that {call.resolved_by} gave")
            else:
                _confirm(transition, call, reply)
        return None
    if call.outcome in NOT_DONE:
        if call.resolved_by and reply.outcome in NOT_DONE:
            _confirm(transition, call, reply)
        if reply.outcome is not Outcome.DONE:
            return None
        said = f"was resolved as not done by {call.resolved_by}" if call.resolved_by else f"was {call.outcome}"
        _flag(transition, call, f"{said}, but then answered done")
    elif call.outcome in IN_DOUBT and reply.outcome in IN_DOUBT:
        return None
    call = _record_details(transition, call, reply)
    call.outcome, call.resolved_by, text = reply.outcome, None, reply.message
    call.doubt = reply.doubt if reply.outcome is Outcome.FAILED else None
    if reply.outcome is Outcome.DONE:
        call.result, call.result_meta = reply.result, reply.result_meta
    elif call.doubt:
        text = f"{text or reply.code} (an earlier attempt may have had its effect)"
    elif reply.outcome is Outcome.FAILED and transition.planned(call.step).kind is not Kind.CHILD:
        call.failed_round = call.round  # Not for a child, whose id is derived from this.
    transition.note(reply.outcome.value, call, text)
    return call


def _confirm(transition: Transition, call: StepCall, reply: Reply) -> None:
    """The participant agrees with the person, so the outcome can no longer be resolved the other way."""
    call = _record_details(transition, call, reply)
    call.resolved_by = None
    transition.note(reply.outcome.value, call, reply.message)


def _record_details(transition: Transition, call: StepCall, reply: Reply) -> StepCall:
    call = copy(call)
    call.key, call.attempts = reply.key or call.key, reply.attempts
    call.code, call.message = reply.code, reply.message
    return transition.record_call(call)


def _flag(transition: Transition, call: StepCall, problem: str) -> None:
    what = "step" if call.direction is Direction.DO else "the compensation of step"
    transition.flag(call, f'{what} "{call.step}" {problem}')
