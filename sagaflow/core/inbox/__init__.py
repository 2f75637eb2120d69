"""A participant's rules for one run, step and direction: they make repeated and late commands harmless.

Every function is pure. The caller writes the new record by compare-and-set on its revision, and only then
sends the reply or starts the work. If the write loses, it reads the record again and asks again.

- A definite reply is only ever a copy of a committed record.
- A claim for an effect outside the database is written in doubt, so a crash leaves it in doubt.
- Doubt ends only with `done`, or with a `Failed` that speaks for the key.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from sagaflow.core.protocol.keys import idempotency_key
from sagaflow.core.protocol.limits import MAX_SECONDS, clip
from sagaflow.core.protocol.messages import Command, Event, Reply, key_of
from sagaflow.core.protocol.payload import Json
from sagaflow.core.protocol.state import Hop, clone
from sagaflow.core.protocol.status import Direction, Outcome, Status

LEASE = 10.0
RUN_ALONE_AFTER = 2
"""Crashes after which a command runs apart from other such commands, so that the next one names the culprit."""
MAX_CRASHES = 4
DEFER_FOR = 5.0


@dataclass
class Record:
    revision: int = 0
    """0: not stored yet."""
    round: int = 0
    outcome: Outcome | None = None
    """How the round closed. None while it is open."""
    failed_round: int = 0
    """With the record's own key, this makes the idempotency key."""
    doubt: bool = False
    """An attempt under the idempotency key may have had its effect."""
    attempts: int = 0
    """Attempts that have ended in this round."""
    crashes: int = 0
    """Attempts in this round whose worker vanished."""
    claim: str | None = None
    """Names the last attempt that was started."""
    lease_until: float | None = None
    parked: Command | None = None
    """What to look at again at `wake_at`."""
    wake_at: float | None = None
    result: Json = None
    code: str | None = None
    message: str | None = None
    hop: Hop | None = None
    """In a choreography: the run as this outcome left it."""
    held: bool | None = None
    """The orchestrator has stopped the run, so the outcome gets no hop."""
    onward: list[Command | Event] | None = None
    """Published with the reply, and again with each replay: the next command of a chain, and events."""


class Purpose(Enum):
    RUN = auto()
    RECONCILE = auto()


@dataclass
class Claim:
    """What a worker remembers about the work that it has taken on."""

    token: str
    purpose: Purpose
    command: Command
    failed_round: int
    transactional: bool
    doubt_before: bool
    can_reconcile: bool


@dataclass
class Decision:
    record: Record | None = None
    """To be written first."""
    reply: Reply | None = None
    claim: Claim | None = None
    """Work to do."""
    onward: Sequence[Command | Event] = ()


class Verdict(Enum):
    """How a call to user code ended."""

    DONE = auto()
    FAILED = auto()
    FAILED_FOR_CERTAIN = auto()
    TRY_AGAIN = auto()
    RAISED = auto()
    BAD_INPUT = auto()
    """The handler was not called."""
    BAD_RESULT = auto()
    ESCAPED = auto()
    """A transactional handler ended its transaction, so some of its writes may stand."""


@dataclass
class Ending:
    verdict: Verdict
    result: Json = None
    code: str | None = None
    message: str | None = None
    after: float | None = None
    events: Sequence[Event] = ()


def supersedes(command: Command, other: Command) -> bool:
    return (command.round, command.settle) > (other.round, other.settle)


def decide(
    record: Record,
    command: Command,
    now: float,
    *,
    token: str,
    transactional: bool,
    can_reconcile: bool,
    pruned_before: float = 0,
    lacking: Callable[[Command], str | None] | None = None,
) -> Decision:
    """What to do with a command, or a settle, that has arrived or woken.

    `lacking` says why this worker cannot take a command on, if it cannot.
    """
    if command.hold:
        return _hold(record, command, pruned_before)
    if record.parked and supersedes(record.parked, command):
        command = record.parked
    if record.outcome is Outcome.DONE or (record.outcome and record.round == command.round) or _is_acted_on(record):
        return answer(record, command)
    if record.round > command.round:
        return Decision()
    if record.lease_until is not None and now < record.lease_until:
        if record.parked and not supersedes(command, record.parked):
            return Decision()
        record = clone(record)
        record.parked = command
        return Decision(record)
    if not record.revision and command.sent_at < pruned_before:
        return Decision(reply=reply_from(Record(round=command.round, outcome=Outcome.FORGOTTEN), command))
    backing_off = record.wake_at is not None and now < record.wake_at
    if backing_off and record.round == command.round and not command.settle:
        return Decision(reply=_retrying(record, command, now))

    if record.parked and not supersedes(command, record.parked):
        command = record.parked  # An orchestrator's copy does not take a run from its chain.
    record = _open(record, command)
    if why := lacking and lacking(command):
        record.code, record.message, record.wake_at = "deferred", why, now + DEFER_FOR
        return Decision(record, _retrying(record, command, now))
    claim = Claim(token, Purpose.RUN, command, record.failed_round, transactional, record.doubt, can_reconcile)
    if record.crashes >= MAX_CRASHES:
        record.code, record.message = "crashed", f"its worker died or froze {record.crashes} times"
        claim.can_reconcile = can_reconcile and record.crashes == MAX_CRASHES
        return _give_up(record, claim, now, Outcome.ERRORED)
    if command.settle:
        if not record.doubt:
            record.code = record.message = None
        elif not record.message:
            record.message = "it was started and has not finished"
        return _give_up(record, claim, now, Outcome.BLOCKED)
    if _spent(record, command):  # The `reconcile` that follows the last attempt was cut short.
        return _give_up(record, claim, now, Outcome.ERRORED)
    record.doubt = record.doubt or not transactional
    return _take(record, claim, now)


def finish(record: Record, claim: Claim, ending: Ending, now: float) -> Decision:
    """What to record now that the work has ended. The claim may have been taken over meanwhile."""
    command, verdict = claim.command, ending.verdict
    if record.outcome is Outcome.DONE:
        return answer(record, command)
    mine = record.claim == claim.token
    certain = verdict is Verdict.FAILED_FOR_CERTAIN or (
        verdict is Verdict.FAILED
        and (
            claim.purpose is Purpose.RECONCILE
            or (mine and (not claim.doubt_before or (command.keep and command.direction is Direction.DO)))
        )
    )
    if not (mine and record.outcome is None):
        # An effect outside the database happened whoever holds the claim, so it is still recorded.
        outside = claim.purpose is Purpose.RECONCILE or not claim.transactional
        answers_doubt = record.outcome is Outcome.UNKNOWN and record.failed_round == claim.failed_round
        if not (outside and (verdict is Verdict.DONE or (certain and answers_doubt))):
            return Decision()

    before, record = record.message, clone(record)
    record.lease_until, record.code, record.message = None, ending.code, ending.message
    record.attempts += claim.purpose is Purpose.RUN
    if not _is_acted_on(record):
        record.hop = record.onward = None
    if verdict is Verdict.DONE:
        record.onward = [*(record.onward or ()), *ending.events] or None
        record.result, record.doubt, record.failed_round = ending.result, False, claim.failed_round
        return _close(record, command, now, Outcome.DONE)
    if certain:
        record.doubt = False
        return _close(record, command, now, Outcome.FAILED)
    if claim.purpose is Purpose.RECONCILE:
        record.message = clip(f"{before}; reconcile could not tell: {ending.message}")
        return _close(record, command, now, Outcome.UNKNOWN)
    if verdict is Verdict.ESCAPED:
        record.doubt = True
    elif verdict in (Verdict.TRY_AGAIN, Verdict.BAD_INPUT):
        record.doubt = claim.doubt_before
    if verdict is Verdict.FAILED:
        record.message = clip(f"failed after an earlier attempt that may have succeeded: {ending.message}")
    elif verdict in (Verdict.TRY_AGAIN, Verdict.RAISED) and not _spent(record, command):
        return _back_off(record, command, now, ending.after)
    invalid = verdict in (Verdict.BAD_INPUT, Verdict.BAD_RESULT)
    return _give_up(record, claim, now, Outcome.INVALID if invalid else Outcome.ERRORED)


def renew(record: Record, claim: Claim, now: float, *, overdue: bool) -> Decision:
    """Keep the lease while the work is within its deadline. After that, let a retry or a settle through."""
    if record.claim != claim.token or record.outcome:
        return Decision()
    if record.lease_until is None and (overdue or record.wake_at is not None):
        return Decision()  # Already let go, or the attempt has ended and the next one is scheduled.
    record = clone(record)
    if overdue:
        waiting = record.parked is not None and supersedes(record.parked, claim.command)
        record.lease_until, record.wake_at = None, now if waiting else None
    else:
        record.lease_until = record.wake_at = now + LEASE
    return Decision(record)


def replied(record: Record) -> Decision:
    """The reply to a closed round has been published, so nothing is left to wake for."""
    if record.outcome is None or record.parked is None:
        return Decision()
    if record.outcome is not Outcome.DONE and record.parked.round > record.round and not _is_acted_on(record):
        return Decision()
    record = clone(record)
    record.parked = record.wake_at = None
    return Decision(record)


def answer(record: Record, command: Command) -> Decision:
    """What a closed round says, the first time and on every replay."""
    return Decision(reply=reply_from(record, command), onward=record.onward or ())


def _is_acted_on(record: Record) -> bool:
    """The chain has gone on from this outcome, so no later round may change it."""
    return record.hop is not None and record.hop.head.status is not Status.STOPPED


def reply_from(record: Record, command: Command) -> Reply:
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
        key=idempotency_key(key_of(command), record.failed_round) if record.claim else None,
        attempts=record.attempts,
        code=record.code,
        message=record.message,
        hop=record.hop,
        chained=True if command.hop else None,
    )


def _hold(record: Record, command: Command, pruned_before: float) -> Decision:
    if record.outcome:
        return answer(record, command)
    if record.held or (not record.revision and command.sent_at < pruned_before):
        return Decision()
    return Decision(replace(record, held=True))


def _open(old: Record, command: Command) -> Record:
    record = clone(old)
    record.crashes += old.lease_until is not None
    if old.round < command.round:
        failed_round = old.round if old.outcome is Outcome.FAILED else old.failed_round
        record.failed_round = max(failed_round, command.failed_round)
        record.round, record.outcome, record.attempts, record.crashes = command.round, None, 0, 0
        record.hop = record.onward = None
    record.lease_until, record.parked = None, command
    return record


def _spent(record: Record, command: Command) -> bool:
    return command.retry.attempts is not None and record.attempts >= command.retry.attempts


def _take(record: Record, claim: Claim, now: float) -> Decision:
    record.claim = claim.token
    record.lease_until = record.wake_at = now + LEASE
    return Decision(record, claim=claim)


def _give_up(record: Record, claim: Claim, now: float, clean: Outcome) -> Decision:
    """Close the round as `clean` if nothing can have happened. Otherwise ask `reconcile`, or admit doubt."""
    if not record.doubt:
        return _close(record, claim.command, now, clean)
    if not claim.can_reconcile:
        return _close(record, claim.command, now, Outcome.UNKNOWN)
    claim = clone(claim)
    claim.purpose, claim.doubt_before = Purpose.RECONCILE, True
    return _take(record, claim, now)


def _back_off(record: Record, command: Command, now: float, after: float | None) -> Decision:
    if after is None:
        luck = int(idempotency_key(key_of(command), record.attempts)[:4], 16) / 0xFFFF
        after = command.retry.wait(record.attempts, luck)
    superseded = record.parked is not None and supersedes(record.parked, command)
    record.wake_at = now if superseded else now + min(max(after, 0), MAX_SECONDS)
    return Decision(record, _retrying(record, command, now))


def _retrying(record: Record, command: Command, now: float) -> Reply:
    reply = reply_from(record, command)
    reply.outcome, reply.wait = Outcome.RETRYING, min((record.wake_at or now) - now, MAX_SECONDS)
    return reply


def _close(record: Record, command: Command, now: float, outcome: Outcome) -> Decision:
    """The command stays parked until `replied`, so that a crash before the publish loses no reply."""
    record.outcome = outcome
    later = record.parked is not None and record.parked.round > record.round
    # Work from an earlier round can close this one. Parked under its own round, it would wake as stale.
    record.parked = record.parked or replace(command, round=record.round)
    record.wake_at = now if later else now + LEASE
    return Decision(record, reply_from(record, command), onward=record.onward or ())
