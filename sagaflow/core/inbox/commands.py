"""What a participant does with a command or a settle. `decide` follows the table in docs/architecture.md."""

from collections.abc import Callable
from copy import copy

from sagaflow.core.inbox import leases
from sagaflow.core.inbox.leases import give_up, is_out_of_attempts, take
from sagaflow.core.inbox.record import Claim, Decision, Purpose, Record, supersedes
from sagaflow.core.inbox.replies import replay, reply_from, retrying
from sagaflow.core.protocol.messages import Command
from sagaflow.core.protocol.status import Outcome

RUN_ALONE_AFTER = 2
"""After this many crashes, a command runs apart from other such commands, so that the next crash shows its cause."""
MAX_CRASHES = 4
DEFER_FOR = 5.0


def decide(
    record: Record,
    command: Command,
    now: float,
    *,
    token: str,
    transactional: bool,
    can_reconcile: bool,
    pruned_before: float = 0,
    why_defer: Callable[[Command], str | None] = lambda command: None,
) -> Decision:
    """Decide on a command that has been delivered, or that was parked and is due. The first case that applies wins.

    `why_defer` says why this worker cannot take a command on yet, if it cannot.
    """
    if record.parked and supersedes(record.parked, command):
        command = record.parked

    # Done in any round, or closed in this one.
    if record.answers(command):
        return replay(record, command)

    # In a later round.
    if record.round > command.round:
        return Decision()

    # Under a live lease.
    if record.has_live_lease(now):
        return _park(record, command, now)

    # Absent, and perhaps pruned.
    if record.may_be_pruned(command, pruned_before):
        return Decision(reply=reply_from(Record(round=command.round, outcome=Outcome.FORGOTTEN), command))

    # Waiting for its next attempt.
    if record.wake_at is not None and now < record.wake_at and record.round == command.round and not command.settle:
        return Decision(reply=retrying(record, command, now))

    # In doubt, absent, or known to have had no effect.
    command = _first_copy(record, command)
    record = _open(record, command, now)
    claim = Claim(token, Purpose.RUN, command, record.failed_round, transactional, record.doubt, can_reconcile)
    if reason := why_defer(command):
        return _defer(record, command, reason, now)
    if record.crashes >= MAX_CRASHES:
        return _stop_crashing(record, claim, now)
    return _settle(record, claim, now) if command.settle else _run(record, claim, now)


def _first_copy(record: Record, command: Command) -> Command:
    """Of two copies of a command, the parked one counts. A resend may carry less than the original did."""
    return record.parked if record.parked and not supersedes(command, record.parked) else command


def _park(record: Record, command: Command, now: float) -> Decision:
    """Keep the command in the record until the running attempt or its lease ends, so that it can be acked."""
    is_too_long = record.has_live_lease(now + 2 * leases.LEASE)
    if record.copy_acked and _first_copy(record, command) is record.parked and not is_too_long:
        return Decision()
    record = copy(record)
    if is_too_long:  # A clock that was ahead wrote it. If its worker is alive, that renews it in time.
        record.lease_until = record.wake_at = now + leases.LEASE
    record.parked, record.copy_acked = _first_copy(record, command), True
    return Decision(record)


def _open(old: Record, command: Command, now: float) -> Record:
    """A copy of the record in the command's round, with no lease."""
    record = copy(old)
    record.crashes = old.crashes_by(now)
    if old.round < command.round:
        if not old.doubt:  # The key stays while an attempt under it may have worked, whatever the command says.
            failed_round = old.round if old.outcome is Outcome.FAILED else old.failed_round
            record.failed_round = max(failed_round, command.failed_round)
        record.round, record.outcome, record.attempts, record.crashes = command.round, None, 0, 0
        record.clear_onward()
    record.lease_until, record.parked = None, command
    return record


def _defer(record: Record, command: Command, reason: str, now: float) -> Decision:
    record.code, record.message, record.wake_at = "deferred", reason, now + DEFER_FOR
    return Decision(record, retrying(record, command, now))


def _stop_crashing(record: Record, claim: Claim, now: float) -> Decision:
    record.code, record.message = "crashed", f"its worker died or froze {record.crashes} times"
    claim.can_reconcile = claim.can_reconcile and record.crashes == MAX_CRASHES  # `reconcile` may crash too.
    return give_up(record, claim, now, Outcome.ERRORED)


def _settle(record: Record, claim: Claim, now: float) -> Decision:
    if not record.doubt:
        record.code = record.message = None
    elif not record.message:
        record.message = "it was started and has not finished"
    return give_up(record, claim, now, Outcome.BLOCKED)


def _run(record: Record, claim: Claim, now: float) -> Decision:
    if is_out_of_attempts(record, claim):  # The `reconcile` that followed the last attempt was cut short.
        return give_up(record, claim, now, Outcome.ERRORED)
    record.doubt = record.doubt or not claim.transactional
    return take(record, claim, now)
