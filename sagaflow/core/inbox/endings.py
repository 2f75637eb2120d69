"""What a participant records when a handler has ended. `finish` follows the table in docs/guarantees.md."""

from copy import copy

from sagaflow.core.inbox.leases import give_up, is_out_of_attempts
from sagaflow.core.inbox.record import Claim, Decision, Ending, Purpose, Record, Verdict
from sagaflow.core.inbox.replies import close, replay, retrying
from sagaflow.core.protocol.keys import idempotency_key
from sagaflow.core.protocol.limits import MAX_SECONDS, clip
from sagaflow.core.protocol.messages import key_of
from sagaflow.core.protocol.status import Direction, Outcome


def finish(before: Record, claim: Claim, ending: Ending, now: float) -> Decision:
    """Decide what the end of an attempt means. Another worker may have taken the record over meanwhile."""
    command = claim.command
    if before.outcome is Outcome.DONE:
        return replay(before, command)
    verdict = Verdict.FAILED_FOR_CERTAIN if _is_believed_failure(before, claim, ending.verdict) else ending.verdict
    if not _still_counts(before, claim, verdict):
        return Decision()

    record = _end_attempt(before, claim, ending)
    match verdict:
        case Verdict.DONE:
            record.result, record.result_meta = ending.result, ending.result_meta
            record.doubt, record.failed_round = False, claim.failed_round
            record.onward = [*(record.onward or ()), *ending.events] or None
            return close(record, command, now, Outcome.DONE)
        case Verdict.FAILED_FOR_CERTAIN:
            # A kept step's plain `Failed` ends the round, but says nothing of earlier attempts.
            record.doubt = ending.verdict is Verdict.FAILED and claim.purpose is Purpose.RUN and claim.doubt_before
            return close(record, command, now, Outcome.FAILED)
        case _ if claim.purpose is Purpose.RECONCILE:
            record.message = clip(f"{before.message}; reconcile could not tell: {ending.message}")
            return close(record, command, now, Outcome.UNKNOWN)
        case Verdict.FAILED:
            record.message = clip(f"failed after an earlier attempt that may have succeeded: {ending.message}")
            return give_up(record, claim, now, Outcome.ERRORED)
        case Verdict.TRY_AGAIN:
            record.doubt = claim.doubt_before  # This attempt had no effect.
            return _try_again(record, claim, now, ending.after)
        case Verdict.RAISED:
            return _try_again(record, claim, now, ending.after)
        case Verdict.BAD_INPUT:
            record.doubt = claim.doubt_before  # The handler was not called.
            return give_up(record, claim, now, Outcome.INVALID)
        case Verdict.BAD_RESULT:
            return give_up(record, claim, now, Outcome.INVALID)
        case Verdict.ESCAPED:
            record.doubt = True
            return give_up(record, claim, now, Outcome.ERRORED)


def _is_believed_failure(record: Record, claim: Claim, verdict: Verdict) -> bool:
    """Whether a plain `Failed` ends the round as failed."""
    if verdict is not Verdict.FAILED:
        return False
    if claim.purpose is Purpose.RECONCILE:
        return True
    # Nothing would undo a kept step, so a rollback is the same whether or not an earlier attempt worked.
    is_kept = claim.command.keep and claim.command.direction is Direction.DO
    return record.claim == claim.token and (is_kept or not claim.doubt_before)


def _still_counts(record: Record, claim: Claim, verdict: Verdict) -> bool:
    """An attempt that has lost its claim counts only if it tells the truth about an effect outside the database."""
    if record.claim == claim.token and record.outcome is None:
        return True
    if claim.transactional and claim.purpose is Purpose.RUN:
        return False  # Its transaction rolls back.
    ends_the_doubt = record.outcome is Outcome.UNKNOWN and record.failed_round == claim.failed_round
    return verdict is Verdict.DONE or (verdict is Verdict.FAILED_FOR_CERTAIN and ends_the_doubt)


def _end_attempt(before: Record, claim: Claim, ending: Ending) -> Record:
    record = copy(before)
    record.lease_until, record.code, record.message = None, ending.code, ending.message
    record.attempts += claim.purpose is Purpose.RUN
    if not record.is_sealed:
        record.clear_onward()
    return record


def _try_again(record: Record, claim: Claim, now: float, after: float | None) -> Decision:
    """Set the timer for the next attempt, if there is one left."""
    command = claim.command
    if is_out_of_attempts(record, claim):
        return give_up(record, claim, now, Outcome.ERRORED)
    if after is None:
        jitter = int(idempotency_key(key_of(command), record.attempts)[:4], 16) / 0xFFFF  # The core has no randomness.
        after = command.retry.wait(record.attempts, jitter)
    record.wake_at = now if record.has_parked_over(command) else now + min(max(after, 0), MAX_SECONDS)
    return Decision(record, retrying(record, command, now))
