"""The advice against the rules themselves, in states that are slow to reach on real servers."""

from hypothesis import given, settings
from hypothesis import strategies as st

from sagaflow import Saga
from sagaflow.core.engine import rules
from sagaflow.core.protocol.messages import Action, Answer, Marker, Reply, Start, Verb
from sagaflow.core.protocol.status import IN_DOUBT, NOT_DONE, Cancel, Outcome, Status
from sagaflow.ops.advice import advise
from sagaflow.ops.waiting import waiting
from tests.cli.app import A, B, C, Script

ABOUT = {"saga": "order", "id": "run"}
POLICIES = st.fixed_dictionaries(
    {
        "on_failure": st.sampled_from(["compensate", "stop"]),
        "on_error": st.sampled_from(["compensate", "stop"]),
        "on_deadline": st.sampled_from(["settle", "stop"]),
    }
)
HAPPENINGS = [*[Outcome.DONE] * 3, *sorted(NOT_DONE | IN_DOUBT), "silence", "silence", "cancel", 0, 1, 2, 3]


def action(run, verb, done=None):
    stop = run.head.stops if run.head.status is Status.STOPPED else None
    result = {"text": ""} if done and run.head.direction == "do" else None
    return Action(**ABOUT, client="test", verb=verb, by="ann", stop=stop, done=done, result=result)


def events_for(run, happening):
    if happening == "silence":
        return [Marker(**ABOUT, uid="uid", at=flight.deadline_at) for flight in run.head.flights.values()]
    if happening == "cancel":
        return [action(run, Verb.CANCEL)]
    if isinstance(happening, int):
        return [action(run, move.verb, move.done) for move in advise(run).moves[:-1][happening : happening + 1]]
    if call := run.call:
        where = {"contract": call.step, "step": call.step, "direction": call.direction, "round": call.round}
        return [Reply(**ABOUT, **where, uid="uid", outcome=happening, result={"text": ""})]
    return []


@settings(max_examples=300)
@given(POLICIES, st.lists(st.sampled_from(HAPPENINGS), min_size=5, max_size=15))
def test_every_stop_is_explained_and_every_move_is_accepted_and_changes_the_run(policies, happenings):
    definitions = {"order": {1: Saga("order", Script, **policies).step(A).pivot(B).step(C)}}
    run = rules.apply(definitions, None, [Start(**ABOUT, input={})], 0, "uid").run
    for happening in happenings:
        run = rules.apply(definitions, run, events_for(run, happening), 0, "").run
        advice = advise(run)
        if run.head.status is not Status.STOPPED:
            assert advice.moves == []
            continue
        assert advice.why
        assert advice.moves[0].verb is not Verb.ABANDON
        for move in advice.moves:
            moved = rules.apply(definitions, run, [action(run, move.verb, move.done)], 0, "")
            assert [answer.error for answer in moved.messages if isinstance(answer, Answer)] == [None]
            assert len(moved.entry.notes) > 1
            assert move.verb is not Verb.CANCEL or moved.run.head.cancel is Cancel.REQUESTED


def test_a_run_of_a_version_that_is_not_deployed_waits_for_an_orchestrator():
    definitions = {"order": {1: Saga("order", Script).step(A)}}
    run = rules.apply(definitions, None, [Start(**ABOUT, version=2, input={})], 0, "uid").run
    assert waiting(run, 1).text == 'an orchestrator that has version 2 of saga "order"'
    assert (waiting(run, 1).overdue, waiting(run, 60).overdue) == (False, True)
