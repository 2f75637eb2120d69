"""What a person can do to a run."""

import pytest

from sagaflow.core.inbox import Verdict
from sagaflow.core.protocol.messages import Action, Verb
from tests.core.driver import DEADLINE, RESULT, Driver, three_steps, with_pivot


def silent(saga=None):
    run = Driver(saga, done=1)
    run.wait(DEADLINE)
    return run


def unknown(saga=None):
    run = Driver(saga, done=1)
    run.reply("unknown")
    return run


@pytest.mark.parametrize("verb", ["retry", "settle", "cancel", "resolve", "abandon"])
def test_action_is_recorded_with_who_and_why(verb):
    run = unknown()
    run.act(verb, why="ticket 7", done=False)
    assert [(note.by, note.text) for note in run.notes if note.event == verb] == [("ann", "ticket 7")]


@pytest.mark.parametrize("verb", ["retry", "settle", "cancel", "resolve", "abandon"])
def test_action_that_answers_an_earlier_stop_is_refused(verb):
    run = unknown()
    run.act("retry")
    run.reply("unknown")
    before = run.run
    answer = run.act(verb, stop=1, done=False)
    assert (answer.error, run.run) == ("refused", before)
    assert "has moved on since stop 1" in answer.message


def test_redelivered_action_is_answered_and_not_applied_again():
    run = silent()
    answers = [run.act("retry", request="same", stop=1) for _ in range(2)]
    assert [answer.error for answer in answers] == [None, None]
    assert run.command.round == 2


@pytest.mark.parametrize("verb", ["retry", "resolve"])
def test_retry_and_resolve_need_a_stop_and_must_name_it(verb):
    assert "not stopped" in Driver().act(verb).message
    assert "must name the stop" in unknown().act(verb, stop=None).message


@pytest.mark.parametrize("verb", ["retry", "settle", "resolve", "abandon"])
def test_final_run_cannot_be_moved(verb):
    assert "which is final" in Driver(done=3).act(verb).message


def test_action_under_another_saga_name_finds_no_run():
    assert Driver().act("cancel", saga="other").error == "not_found"


def test_every_retry_opens_a_new_round():
    run = silent()
    for expected in (2, 3):
        run.act("retry")
        assert (run.state, run.command.round) == ("running", expected)
        run.wait(DEADLINE)


def test_settle_blocks_a_step_that_never_ran_and_leaves_the_run_stopped():
    run = silent()
    queued = run.command
    run.act("settle")
    run.work()
    assert (run.state, run.steps[1]) == ("stopped: deadline", "not_done")
    assert run.inbox.receive(queued).claim is None


def test_settle_after_unknown_asks_reconcile_again():
    run = Driver(can_reconcile=True)
    run.work(Verdict.BAD_RESULT, Verdict.RAISED)
    run.act("settle")
    run.work(Verdict.DONE)
    assert (run.state, run.steps[0]) == ("stopped: unknown", "done")


def test_settle_is_refused_when_the_outcome_is_known():
    run = Driver()
    run.reply("errored")
    assert "nothing to settle" in run.act("settle").message


@pytest.mark.parametrize("make", [lambda: Driver(done=1), silent], ids=["running", "stopped"])
@pytest.mark.parametrize(
    ("outcome", "state", "then"),
    [
        ("blocked", "compensating", ["undo reserve"]),
        ("failed", "compensating", ["undo reserve"]),
        ("done", "compensating", ["undo charge"]),
        ("unknown", "stopped: unknown", []),
    ],
)
def test_cancel_is_decided_after_settling_what_is_in_flight(make, outcome, state, then):
    run = make()
    run.act("cancel")
    assert run.trail[2:] == ["settle charge"]
    run.reply(outcome)
    assert (run.state, run.trail[3:]) == (state, then)


def test_cancel_is_refused_and_the_run_goes_on_if_the_pivot_proves_done():
    run = Driver(with_pivot(), done=1)
    run.act("cancel")
    run.reply("done")
    assert (run.report.cancel, run.report.failure, run.trail[3:]) == ("refused", None, ["do ship"])


@pytest.mark.parametrize(("done", "state"), [(2, "running"), (3, "completed")])
def test_cancel_past_the_pivot_is_refused_without_disturbing_the_run(done, state):
    run = Driver(with_pivot(), done=done)
    assert run.act("cancel").run.cancel == "refused"
    assert (run.state, len(run.commands)) == (state, 3)


def test_cancel_during_the_last_step_undoes_it_too():
    run = Driver(done=2)
    run.act("cancel", why="changed my mind")
    run.reply("done")
    assert (run.trail[-1], run.report.failure.message) == ("undo ship", "changed my mind")


def test_cancel_whose_settle_goes_unanswered_stops_and_finishes_when_it_is_answered():
    run = Driver(done=1)
    run.act("cancel")
    run.wait(DEADLINE)
    assert run.state == "stopped: deadline"
    run.act("retry")
    assert run.trail[2:] == ["settle charge"]
    run.wait(DEADLINE)
    run.reply("blocked")
    assert run.trail[3:] == ["undo reserve"]


@pytest.mark.parametrize(("done", "then"), [(True, "undo charge"), (False, "undo reserve")])
def test_cancel_of_a_run_in_doubt_waits_for_the_outcome(done, then):
    run = unknown()
    run.act("cancel")
    assert (run.state, run.trail[2:]) == ("stopped: unknown", [])
    run.act("resolve", done=done, result=RESULT if done else None)
    assert run.trail[2:] == [then]


def test_cancel_rolls_back_a_run_that_its_policy_stopped():
    run = Driver(three_steps(on_failure="stop"), done=1)
    run.reply("failed")
    run.act("cancel")
    assert run.trail[2:] == ["undo reserve"]


def test_cancel_during_a_rollback_does_not_disturb_it():
    run = Driver(done=2)
    run.reply("failed")
    for _ in range(2):
        run.act("cancel")
        run.reply("done")
    assert (run.state, run.trail[3:]) == ("compensated", ["undo charge", "undo reserve"])


def test_resolve_is_refused_until_the_participant_has_answered_unknown():
    run = silent()
    assert "Settle it first" in run.act("resolve", done=False).message
    run.act("settle")
    assert run.act("resolve", done=False).error == "refused"
    run.reply("unknown")
    assert run.act("resolve", done=False).error is None


def test_resolve_cannot_overrule_a_participant():
    run = silent()
    run.reply("done")
    assert run.act("resolve", done=False).error == "refused"


@pytest.mark.parametrize(
    ("fields", "error"),
    [({"done": True}, "invalid"), ({"done": True, "result": {"ref": 1}}, "invalid"), ({}, "refused")],
)
def test_resolve_needs_an_outcome_and_done_needs_a_valid_result(fields, error):
    run = unknown()
    before = run.run
    assert (run.act("resolve", **fields).error, run.run) == (error, before)


@pytest.mark.parametrize(("done", "then"), [(True, "do ship"), (False, "do charge")])
def test_retry_goes_on_from_what_was_resolved(done, then):
    run = unknown()
    run.act("resolve", done=done, result=RESULT if done else None)
    assert run.report.status == "stopped"
    assert run.act("retry", stop=1).error == "refused"
    run.act("retry")
    assert run.trail[2:] == [then]


def test_person_can_correct_a_resolve():
    run = unknown()
    run.act("resolve", done=True, result=RESULT)
    run.act("resolve", done=False)
    assert run.steps[1] == "not_done"


@pytest.mark.parametrize(("done", "outcome"), [(True, "done"), (False, "failed")])
def test_resolve_that_the_participant_confirmed_cannot_be_reversed(done, outcome):
    run = unknown()
    run.act("resolve", done=done, result=RESULT if done else None)
    run.reply(outcome)
    assert (run.act("resolve", done=not done, result=None if done else RESULT).error, run.report.flags) == (
        "refused",
        (),
    )


def test_done_that_contradicts_a_person_flags_even_a_final_run():
    run = unknown()
    doubtful = run.command
    run.act("resolve", done=False)
    run.act("cancel")
    run.reply("done")
    assert run.reply("done", to=doubtful) == []
    assert (run.state, run.steps[1]) == ("compensated", "done")
    assert run.report.flags == ('step "shop.charge" was resolved as not done by ann, but then answered done',)


@pytest.mark.parametrize(("outcome", "fields"), [("failed", {}), ("done", {"result": {"ref": "other"}})])
def test_reply_that_contradicts_resolved_as_done_flags_the_run_once(outcome, fields):
    run = unknown()
    doubtful = run.command
    run.act("resolve", done=True, result=RESULT)
    run.act("retry")
    run.reply("done")
    for _ in range(2):
        run.reply(outcome, to=doubtful, **fields)
    assert (run.state, len(run.report.flags)) == ("completed", 1)


def test_abandon_lists_what_stands_and_what_may_and_blocks_the_queued_command():
    run = silent()
    run.act("abandon")
    assert (run.state, run.trail[2:]) == ("abandoned", ["settle charge"])
    assert run.notes[-1].text == "effects that stand: shop.reserve; that may stand: shop.charge"
    assert run.wait(10**6) == []


def test_abandoned_run_records_a_late_reply_and_does_not_move():
    run = silent()
    run.act("abandon")
    assert run.reply("done") == []
    assert (run.state, run.steps) == ("abandoned", ["done", "done", "not_started"])


def test_action_that_is_delivered_again_after_other_actions_does_not_apply_twice():
    run = Driver()
    run.act("settle", request="first")
    run.act("settle", request="second")
    run.act("settle", request="first")
    assert [note.event for note in run.notes].count("settle") == 2


def test_two_clients_may_use_the_same_request_name():
    run = Driver()
    for client in ("one", "another"):
        run.apply(Action(saga="order", id="o1", client=client, request="1", verb=Verb.SETTLE, by=client))
    assert [note.by for note in run.notes if note.event == "settle"] == ["one", "another"]
