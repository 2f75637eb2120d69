"""Claims on a record. A claim lasts for one lease, which its worker renews while the handler runs."""

from copy import copy

from sagaflow.core.inbox.record import Claim, Decision, Purpose, Record
from sagaflow.core.inbox.replies import close
from sagaflow.core.protocol.status import Outcome

LEASE = 10.0
ABANDON_AFTER = 300.0
"""A worker cancels a handler that is this far past its deadline, so that hung calls cannot fill every slot."""


def take(record: Record, claim: Claim, now: float) -> Decision:
    """Start an attempt. If its worker dies, the timer brings the command back when the lease ends."""
    record.claim = claim.token
    record.lease_until = record.wake_at = now + LEASE
    return Decision(record, claim=claim)


def is_out_of_attempts(record: Record, claim: Claim) -> bool:
    attempts = claim.command.retry.attempts
    return attempts is not None and record.attempts >= attempts


def give_up(record: Record, claim: Claim, now: float, if_no_effect: Outcome) -> Decision:
    """Make no more attempts in this round. If one may have had its effect, ask `reconcile`, or else admit doubt."""
    if not record.doubt:
        return close(record, claim.command, now, if_no_effect)
    if not claim.can_reconcile:
        return close(record, claim.command, now, Outcome.UNKNOWN)
    claim = copy(claim)
    claim.purpose, claim.doubt_before = Purpose.RECONCILE, True
    return take(record, claim, now)


def renew(record: Record, claim: Claim, now: float, *, overdue: bool) -> Decision:
    """Extend the lease while the handler is within its deadline. After that, let a retry or a settle through."""
    if record.claim != claim.token or record.outcome:
        return Decision()
    if record.lease_until is None and (overdue or record.wake_at is not None):
        return Decision()  # The lease has been given up, or the attempt has ended and the next is scheduled.
    record = copy(record)
    if not overdue:
        record.lease_until = record.wake_at = now + LEASE
    elif record.has_parked_over(claim.command):
        record.lease_until, record.wake_at = None, now
    elif record.copy_acked and not claim.command.is_from_orchestrator:
        # Nobody else may have this command any more, so the timer must bring it back if this worker dies.
        record.lease_until, record.wake_at = None, now + ABANDON_AFTER + LEASE
    else:
        record.lease_until = record.wake_at = None
    return Decision(record)
