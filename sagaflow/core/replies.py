"""What a participant's reply does to a run.

`done` counts in any round, and every other outcome only in the current one. A reply is recorded whatever the
run's status, but moves a stopped run only if a cancel or `on_deadline="settle"` was waiting for it.
"""

from sagaflow.core.messages import Reply
from sagaflow.core.state import (
    FINAL,
    IN_DOUBT,
    NOT_DONE,
    Call,
    Cancel,
    Direction,
    Outcome,
    Reason,
    Status,
    clone,
)
from sagaflow.core.turn import Turn, failure_of

MAX_FLAGS = 20


def on_reply(turn: Turn, reply: Reply) -> None:
    run = turn.run
    call = run.calls.get((reply.step, reply.direction))
    if call is None or reply.round > call.round:
        return
    current = call is run.call
    planned = turn.step if current else next(s for s in run.origin.plan.steps if s.name == reply.step)
    if planned.contract != reply.contract or (reply.round < call.round and reply.outcome is not Outcome.DONE):
        return
    if reply.outcome is Outcome.ALIVE or reply.outcome is Outcome.RETRYING:
        if call.outcome is None:
            _on_progress(turn, call, reply)
    elif (learnt := _learn(turn, call, reply)) and current and turn.head.status not in FINAL:
        _on_outcome(turn, learnt)


def _on_progress(turn: Turn, call: Call, reply: Reply) -> None:
    head, wait = turn.head, reply.wait or 0
    if reply.outcome is Outcome.RETRYING and reply.attempts > call.attempts:
        # The history takes each of the first attempts, then fewer, so that endless retries do not fill it.
        sampled = reply.attempts <= 20 or reply.attempts.bit_length() > call.attempts.bit_length()
        if sampled:
            text = f"attempt {reply.attempts}, next in {wait:.3g} s: {reply.message or reply.code}"
            turn.note("retrying", _record(turn, call, reply), text)
    if head.status is Status.RUNNING or head.status is Status.COMPENSATING:
        head.deadline_at = max(head.deadline_at, turn.now + wait + turn.patience.deadline)
        if not head.settling:
            turn.wait_for_reply(after=wait)


def _learn(turn: Turn, call: Call, reply: Reply) -> Call | None:
    """Record the outcome if it is news, and flag the run if it contradicts what the run was told before."""
    if call.outcome is Outcome.DONE:
        if call.resolved_by and reply.outcome in NOT_DONE:
            _flag(turn, call, f"was resolved as done by {call.resolved_by}, but then answered {reply.outcome}")
        elif call.resolved_by and reply.outcome is Outcome.DONE:
            if call.direction is Direction.DO and reply.result != call.result:
                _flag(turn, call, f"answered with another result than the one that {call.resolved_by} gave")
            else:
                _confirm(turn, call, reply)
        return None
    if call.outcome in NOT_DONE:
        if call.resolved_by and reply.outcome in NOT_DONE:
            _confirm(turn, call, reply)
        if reply.outcome is not Outcome.DONE:
            return None
        said = f"was resolved as not done by {call.resolved_by}" if call.resolved_by else f"was {call.outcome}"
        _flag(turn, call, f"{said}, but then answered done")
    elif call.outcome in IN_DOUBT and reply.outcome in IN_DOUBT:
        return None
    call = _record(turn, call, reply)
    call.outcome, call.resolved_by = reply.outcome, None
    if reply.outcome is Outcome.DONE:
        call.result = reply.result
    elif reply.outcome is Outcome.FAILED:
        call.failed_round = call.round
    turn.note(reply.outcome.value, call, reply.message)
    return call


def _confirm(turn: Turn, call: Call, reply: Reply) -> None:
    """The participant agrees with the person, so the outcome can no longer be resolved the other way."""
    call = _record(turn, call, reply)
    call.resolved_by = None
    turn.note(reply.outcome.value, call, reply.message)


def _record(turn: Turn, call: Call, reply: Reply) -> Call:
    call = clone(call)
    call.key, call.attempts = reply.key or call.key, reply.attempts
    call.code, call.message = reply.code, reply.message
    return turn.put(call)


def _flag(turn: Turn, call: Call, problem: str) -> None:
    what = "step" if call.direction is Direction.DO else "the compensation of step"
    flag = f'{what} "{call.step}" {problem}'
    if flag not in turn.head.flags and len(turn.head.flags) < MAX_FLAGS:
        turn.head.flags += (flag,)
        turn.note("flagged", call, flag)


def _on_outcome(turn: Turn, call: Call) -> None:
    head = turn.head
    asked, head.settling, head.wake_at = head.settling, False, None
    if call.outcome in IN_DOUBT:
        if head.status is not Status.STOPPED and not asked and not head.cancel and turn.rolls_back(call):
            head.cancel, head.cause = Cancel.REQUESTED, failure_of(call)
        turn.stop_at(call)
    elif head.status is not Status.STOPPED:
        turn.go_on()
    elif (head.cancel is Cancel.REQUESTED and call.direction is Direction.DO) or (
        head.reason is Reason.DEADLINE and turn.run.origin.plan.on_deadline == "settle"
    ):
        turn.resume()
        turn.go_on()
