"""How a participant makes repeated, late and overlapping commands harmless."""

from uuid import UUID

import pytest
from msgspec.structs import replace

from sagaflow import Retry
from sagaflow.core.inbox import Decision, Purpose, Verdict
from sagaflow.core.inbox.commands import MAX_CRASHES
from sagaflow.core.inbox.leases import LEASE
from sagaflow.core.protocol.status import Direction
from tests.core.driver import RESULT, Driver, Inbox, key_of

COMMAND = replace(Driver().command, retry=Retry(attempts=3).policy)
SETTLE = replace(COMMAND, settle=True)
either = pytest.mark.parametrize("message", [COMMAND, SETTLE], ids=["command", "settle"])


def in_round(number, message=COMMAND):
    return replace(message, round=number)


def paused(**options):
    """An inbox, and the claim of a worker that has let its lease run out."""
    box = Inbox(**options)
    claim = box.receive(COMMAND).claim
    box.now += LEASE
    return box, claim


@either
@pytest.mark.parametrize("number", [1, 2, 3])
def test_done_is_replayed_in_any_round(message, number):
    box = Inbox()
    reply = box.attempts(in_round(2), Verdict.DONE).reply
    assert reply.result == RESULT
    assert box.receive(in_round(number, message)) == Decision(reply=reply)


@either
def test_message_from_an_earlier_round_is_dropped(message):
    box = Inbox()
    box.attempts(in_round(2), Verdict.FAILED)
    box.replied()
    assert box.receive(message) == Decision()


@either
@pytest.mark.parametrize(
    ("first", "verdicts", "outcome"),
    [
        (COMMAND, [Verdict.FAILED], "failed"),
        (COMMAND, [Verdict.TRY_AGAIN] * 3, "errored"),
        (COMMAND, [Verdict.RAISED] * 3, "unknown"),
        (COMMAND, [Verdict.BAD_INPUT], "invalid"),
        (SETTLE, [], "blocked"),
    ],
)
def test_closed_round_is_replayed_from_its_record(message, first, verdicts, outcome):
    box = Inbox()
    closed = box.attempts(first, *verdicts)
    assert closed.reply.outcome == closed.record.outcome == outcome
    assert box.receive(message) == Decision(reply=closed.reply)


@pytest.mark.parametrize("message", [COMMAND, SETTLE, in_round(2)])
def test_message_is_parked_while_a_lease_is_live(message):
    box = Inbox()
    box.receive(COMMAND)
    decision = box.receive(message)
    assert (decision.reply, decision.claim) == (None, None)
    assert (box.record.parked, box.record.wake_at) == (message, box.now + LEASE)


def test_parked_settle_prevents_the_next_attempt():
    box = Inbox(transactional=True)
    claim = box.receive(COMMAND).claim
    box.receive(SETTLE)
    box.receive(COMMAND)
    box.finish(claim, Verdict.RAISED)
    assert box.record.wake_at == box.now
    assert box.wake().reply.outcome == "blocked"


def test_parked_round_runs_once_the_round_before_has_closed():
    box = Inbox()
    claim = box.receive(COMMAND).claim
    box.receive(in_round(2))
    box.finish(claim, Verdict.FAILED)
    box.replied()
    assert box.wake().claim.command.round == 2


@pytest.mark.parametrize("verdicts", [[], [Verdict.RAISED], [Verdict.RAISED] * 3], ids=["lease", "raised", "unknown"])
def test_step_in_doubt_runs_again_under_the_same_key_and_is_never_said_not_to_have_run(verdicts):
    boxes = [Inbox(), Inbox(), Inbox(can_reconcile=True)]
    for box in boxes:
        box.attempts(COMMAND, *verdicts)
        box.now += 100
    assert key_of(boxes[0].receive(in_round(2)).claim) == key_of(Inbox().receive(COMMAND).claim)
    assert boxes[1].receive(in_round(2, SETTLE)).record.outcome == "unknown"
    assert boxes[2].receive(in_round(2, SETTLE)).claim.purpose is Purpose.RECONCILE


@either
def test_record_that_may_have_been_pruned_is_forgotten_and_nothing_is_written(message):
    decision = Inbox(pruned_before=COMMAND.sent_at + 1).receive(message)
    assert (decision.reply.outcome, decision.record, decision.claim) == ("forgotten", None, None)


def test_record_that_survived_pruning_still_answers():
    box = Inbox()
    box.attempts(COMMAND, Verdict.FAILED)
    box.options["pruned_before"] = COMMAND.sent_at + 1
    assert box.receive(in_round(2)).claim.purpose is Purpose.RUN


@pytest.mark.parametrize(("transactional", "verdict"), [(False, Verdict.TRY_AGAIN), (True, Verdict.RAISED)])
def test_settle_blocks_a_step_known_not_to_have_happened(transactional, verdict):
    box = Inbox(transactional=transactional)
    box.attempts(COMMAND, verdict)
    assert box.receive(SETTLE).reply.outcome == "blocked"


@pytest.mark.parametrize(
    ("verdicts", "changes"),
    [([Verdict.FAILED], True), ([Verdict.TRY_AGAIN] * 3, False), ([Verdict.RAISED, Verdict.FAILED], False)],
)
def test_key_is_a_uuid_that_changes_only_after_a_definite_failure(verdicts, changes):
    box = Inbox()
    before = box.attempts(COMMAND, *verdicts).reply.key
    after = key_of(box.receive(in_round(2)).claim)
    assert (UUID(after) != UUID(before)) is changes


def test_failed_key_is_not_used_again_after_its_record_is_pruned():
    box = Inbox()
    box.attempts(COMMAND, Verdict.FAILED)
    retry = replace(COMMAND, round=2, failed_round=1)
    assert key_of(Inbox().receive(retry).claim) == key_of(box.receive(retry).claim)


@pytest.mark.parametrize(
    ("changes", "last", "outcome"),
    [
        ({}, Verdict.FAILED, "unknown"),
        ({}, Verdict.FAILED_FOR_CERTAIN, "failed"),
        ({"keep": True}, Verdict.FAILED, "failed"),
        ({"keep": True, "direction": Direction.UNDO}, Verdict.FAILED, "unknown"),
    ],
)
def test_failure_after_doubt_is_unknown_unless_certain_or_kept(changes, last, outcome):
    assert Inbox().attempts(replace(COMMAND, **changes), Verdict.RAISED, last).reply.outcome == outcome


def test_try_again_neither_causes_doubt_nor_clears_it():
    assert Inbox().attempts(COMMAND, Verdict.TRY_AGAIN, Verdict.FAILED).reply.outcome == "failed"
    assert Inbox().attempts(COMMAND, Verdict.RAISED, Verdict.TRY_AGAIN, Verdict.FAILED).reply.outcome == "unknown"


@pytest.mark.parametrize("before", [[Verdict.RAISED, Verdict.FAILED], [Verdict.RAISED] * 3, [Verdict.BAD_RESULT]])
@pytest.mark.parametrize(
    ("verdict", "outcome"), [(Verdict.DONE, "done"), (Verdict.FAILED, "failed"), (Verdict.RAISED, "unknown")]
)
def test_reconcile_decides_before_attempts_end_as_unknown(before, verdict, outcome):
    box = Inbox(can_reconcile=True)
    decision = box.attempts(COMMAND, *before)
    assert (decision.reply, decision.claim.purpose) == (None, Purpose.RECONCILE)
    assert box.finish(decision.claim, verdict).reply.outcome == outcome


def test_crash_in_reconcile_buys_the_handler_no_more_attempts():
    box = Inbox(can_reconcile=True)
    box.attempts(COMMAND, *[Verdict.RAISED] * 3)
    assert box.wake().claim.purpose is Purpose.RECONCILE


def test_transactional_handler_that_ended_its_transaction_is_unknown():
    assert Inbox(transactional=True).attempts(COMMAND, Verdict.ESCAPED).reply.outcome == "unknown"


def test_try_again_waits_as_long_as_it_asks_and_a_resend_does_not_hurry_it():
    box = Inbox()
    assert box.finish(box.receive(COMMAND).claim, Verdict.TRY_AGAIN, after=100).reply.wait == 100
    box.now += 40
    resent = box.receive(COMMAND)
    assert (resent.claim, resent.reply.outcome, resent.reply.wait) == (None, "retrying", 60)
    assert box.wake().claim.purpose is Purpose.RUN


def test_default_is_ten_attempts_over_about_five_minutes_and_a_new_round_counts_afresh():
    box, command = Inbox(transactional=True), replace(COMMAND, retry=Retry().policy)
    began = box.now
    reply = box.attempts(command, *[Verdict.RAISED] * 10).reply
    assert (reply.outcome, reply.attempts) == ("errored", 10)
    assert 240 < box.now - began < 370
    assert box.attempts(in_round(2, command), Verdict.RAISED).reply.attempts == 1


def test_runs_that_fail_together_do_not_retry_together():
    waits = {Inbox().attempts(replace(COMMAND, uid=f"u{n}"), Verdict.RAISED).reply.wait for n in range(20)}
    assert len(waits) > 15
    assert 0.8 <= min(waits) < max(waits) <= 1.2


@pytest.mark.parametrize(
    ("options", "claims", "outcome"),
    [({"transactional": True}, 0, "errored"), ({}, 0, "unknown"), ({"can_reconcile": True}, 1, "unknown")],
)
def test_command_that_kills_its_workers_is_given_up_without_using_attempts(options, claims, outcome):
    box = Inbox(**options)
    box.receive(COMMAND)
    assert all(box.wake().claim for _ in range(MAX_CRASHES - 1 + claims))
    reply = box.wake().reply
    assert (reply.outcome, reply.code, reply.attempts) == (outcome, "crashed", 0)


@either
def test_paused_transaction_cannot_commit_once_it_is_taken_over(message):
    box, claim = paused(transactional=True)
    box.receive(message)
    assert box.finish(claim, Verdict.DONE) == Decision()


@either
def test_outside_effect_of_a_paused_worker_is_still_recorded(message):
    box, claim = paused()
    box.receive(message)
    assert box.finish(claim, Verdict.DONE).reply.outcome == "done"


def test_failure_of_a_paused_worker_does_not_speak_for_its_successor():
    box, claim = paused()
    box.receive(COMMAND)
    assert box.finish(claim, Verdict.FAILED) == Decision()
    box.attempts(in_round(2, SETTLE))
    assert box.wake().reply.outcome == "unknown"
    assert box.finish(claim, Verdict.FAILED) == Decision()


def test_reply_survives_a_crash_before_it_is_published():
    box = Inbox()
    reply = box.attempts(COMMAND, Verdict.DONE).reply
    assert box.wake().reply == reply
    box.replied()
    assert (box.record.parked, box.record.wake_at) == (None, None)


def test_late_failure_that_closes_a_later_round_survives_a_crash_too():
    box, claim = paused()
    box.receive(in_round(2, SETTLE))
    box.replied()
    reply = box.finish(claim, Verdict.FAILED).reply
    assert (reply.outcome, reply.round) == ("failed", 2)
    assert box.wake().reply == reply


def test_lease_is_renewed_until_the_deadline_and_then_lets_a_settle_through():
    box = Inbox()
    claim = box.receive(COMMAND).claim
    for _ in range(5):
        box.now += LEASE / 2
        box.renew(claim)
        assert box.receive(SETTLE).reply is None
    box.renew(claim, overdue=True)
    assert (box.record.wake_at, box.wake().reply.outcome) == (box.now, "unknown")


@pytest.mark.parametrize("verdict", [Verdict.RAISED, Verdict.DONE])
def test_renewal_that_races_with_the_end_of_its_attempt_changes_nothing(verdict):
    box = Inbox()
    claim = box.receive(COMMAND).claim
    box.finish(claim, verdict)
    assert box.renew(claim) == Decision()
