"""Closing a round, the reply that follows, and the timer that publishes it again until the broker has confirmed it."""

from copy import copy

from msgspec.structs import replace

from sagaflow.core.inbox.record import Decision, Record
from sagaflow.core.protocol.keys import idempotency_key
from sagaflow.core.protocol.limits import MAX_SECONDS
from sagaflow.core.protocol.messages import Command, Reply, key_of
from sagaflow.core.protocol.status import Outcome

REPUBLISH_AFTER = 5.0
FIRST_REPUBLISH_AFTER = 1.0
"""After a first failure to publish. It is short, because the run's deadline may be near."""


def reply_from(record: Record, command: Command) -> Reply:
    """The record as a reply. For a record that is still open, that is a heartbeat."""
    return Reply(
        saga=command.saga,
        id=command.id,
        uid=command.uid,
        contract=command.contract,
        step=command.step,
        direction=command.direction,
        round=record.round,
        outcome=record.outcome or Outcome.ALIVE,
        result=record.result,
        result_meta=record.result_meta,
        key=idempotency_key(key_of(command), record.failed_round) if record.claim else None,
        attempts=record.attempts,
        code=record.code,
        message=record.message,
        doubt=(record.doubt and record.outcome is Outcome.FAILED) or None,
        hop=record.hop,
        chained=True if command.hop else None,
    )


def retrying(record: Record, command: Command, now: float) -> Reply:
    """The reply that says when the next attempt is due."""
    reply = reply_from(record, command)
    reply.outcome, reply.wait = Outcome.RETRYING, min((record.wake_at or now) - now, MAX_SECONDS)
    return reply


def replay(record: Record, command: Command) -> Decision:
    """Publish what a closed round owes, and change nothing."""
    return Decision(reply=reply_from(record, command), onward=record.onward or ())


def close(record: Record, command: Command, now: float, outcome: Outcome) -> Decision:
    """End the round, and set the timer that would publish it again. The caller may clear that: see `needs_timer`."""
    record.outcome = outcome
    _set_timer(record, command, now, REPUBLISH_AFTER)
    return Decision(record, reply_from(record, command), onward=record.onward or ())


def needs_timer(record: Record, command: Command) -> bool:
    """Whether a round that has just closed needs its timer, even though the command's delivery is not acked yet.

    A reply that is all that the round owes can do without, which saves most steps a second write. Its delivery is
    acked only after the confirm or after `publish_later`, and the run's own timer asks again until it is answered.
    """
    owes_dead_letter = command.event is not None and record.outcome is not Outcome.DONE
    return bool(record.onward or owes_dead_letter or record.copy_acked)


def clear_timer(record: Record, reply: Reply) -> Decision:
    """Clear the timer that would publish this reply again. Either the broker has confirmed it, or it needs none."""
    if not _is_copy_of(reply, record) or record.parked is None or _has_later_round_parked(record):
        return Decision()
    record = copy(record)
    record.parked = record.wake_at = record.copy_acked = None
    return Decision(record)


def publish_later(record: Record, command: Command, reply: Reply, now: float, *, is_first: bool) -> Decision:
    """Set the timer, because the broker has not confirmed this reply or something that goes with it."""
    if not _is_copy_of(reply, record):
        return Decision()
    _set_timer(record := copy(record), command, now, FIRST_REPUBLISH_AFTER if is_first else REPUBLISH_AFTER)
    return Decision(record)


def _is_copy_of(reply: Reply, record: Record) -> bool:
    """The record may have changed since the reply was made. Whoever changed it has then set its timer."""
    return (reply.round, reply.outcome) == (record.round, record.outcome)


def _has_later_round_parked(record: Record) -> bool:
    return record.parked is not None and record.parked.round > record.round and not record.is_sealed


def _set_timer(record: Record, command: Command, now: float, after: float) -> None:
    # An attempt from an earlier round can close this one. Its command would be dropped as out of date on waking.
    record.parked = record.parked or replace(command, round=record.round)
    record.wake_at = now if _has_later_round_parked(record) else now + after
