"""The explorer on choreographed runs and on events. Some bugs are planted in the app, and some in the framework."""

import dataclasses

import pytest
from msgspec.structs import replace

from sagaflow import Failed, Participant, Retry, RunCompleted, Saga
from sagaflow.core import inbox
from sagaflow.core.choreography import following, starts
from sagaflow.core.choreography.following import _follow as follow
from sagaflow.testing import explore
from sagaflow.testing.trial import Trial
from sagaflow.worker import handlers
from tests.testing.apps import A, B, C, Job, Paid, app_of, endings, raising, violation


def choreographed(name="job"):
    return Saga(name, Job, mode="choreographed")


async def test_choreography_ends_well_through_any_two_faults_and_a_cancel_races_it_at_every_point(monkeypatch):
    told, run = set(), Trial.run

    async def telling(trial, starts):
        runs = await run(trial, starts)
        told.update(line.partition("run-1: ")[2] for line in trial.story.lines())
        return runs

    monkeypatch.setattr(Trial, "run", telling)
    assert await endings(app_of(choreographed().step(A).step(B)), faults=2) == {
        "completed: a b",
        "compensated:",
        "compensated: a -a",
        "compensated: a b -b -a",
    }
    subjects = ["the first participant's word of the start", "the hop for shop.a", "the hop for shop.b"]
    subjects += ['the reply "done" from shop.a', 'the reply "done" from shop.b']
    faults = ["{} is lost", "{} is sent twice", "a person cancels the run while {} is on its way"]
    assert told >= {fault.format(subject) for fault in faults for subject in subjects} | {
        "the hop for shop.b is delayed",
        "the hold for shop.b is lost",
        "the worker dies after it commits the start, before it replies",
        "has no record yet, so the cancel is asked for again",
        "has no record, and its client repeats the start",
    }


async def test_choreography_rolls_itself_back_and_never_past_its_pivot():
    failing = app_of(choreographed().step(A).step(B).step(C), outside=[A], c=raising(Failed()))
    assert await endings(failing) == {"compensated:", "compensated: a -a", "compensated: a b -b -a"}
    pivoted = app_of(choreographed().step(A).pivot(B).step(C), c=raising(Failed()))
    assert await endings(pivoted) == {"compensated:", "compensated: a -a", "stopped: a b"}


async def test_step_of_a_choreography_that_ignores_its_key_is_found():
    app = app_of(choreographed().step(A).step(B), outside=[B], b=lambda cmd, ctx: ctx.state.update({len(ctx.state): 1}))
    found = await violation("invariant", app, invariant=lambda world, runs: len(world.state("shop")) <= 1)
    assert found.faults == ["die-after-effect"]


async def test_orchestrator_that_takes_a_run_over_without_asking_is_found(monkeypatch):
    def grab(turn, hop):
        if turn.head.cancel:
            turn.head.following = None
        else:
            follow(turn, hop)

    monkeypatch.setattr(following, "_follow", grab)
    assert (await violation("promise is broken in run-1", app_of(choreographed().step(A).step(B)))).faults == ["cancel"]


async def test_first_participant_that_forgets_a_start_is_found(monkeypatch):
    keys = (f"start/{number}" for number in range(10**6))
    monkeypatch.setattr(starts, "start_key", lambda namespace, id: next(keys))
    assert (await violation("shop.a took effect twice", app_of(choreographed().step(A)))).faults == ["repeat"]


def books(handle, *, transactional=False, event=Paid, **options):
    def ledger():
        yield []

    participant = Participant("books", lifespan=ledger)

    @participant.on(event, transactional=transactional, **options)
    async def on_event(event, ctx):
        handle(event, ctx)

    return participant


def pay(cmd, ctx):
    ctx.emit(Paid(n=len(ctx.step)))


def book_once(event, ctx):
    if ctx.event_id not in ctx.state:
        ctx.state.append(ctx.event_id)


def books_agree(world, runs):
    return len(world.state("books")) == world.ran.count("shop.a")


@pytest.mark.parametrize("mode", ["orchestrated", "choreographed"])
async def test_subscriber_that_is_not_safe_to_repeat_is_found_and_the_corrected_one_passes(mode):
    def app(handle):
        return app_of(Saga("job", Job, mode=mode).step(A), a=pay, others=[books(handle, retry=Retry(attempts=1))])

    found = await violation("invariant", app(lambda event, ctx: ctx.state.append(event)), invariant=books_agree)
    assert found.faults == ["die-after-effect"] and "books.on-Paid" in str(found)
    # With one attempt, a time-out makes a dead letter, which a person replays.
    assert (await explore(app(book_once), Job(), invariant=books_agree, faults=1)).complete


async def test_subscriber_that_counts_on_the_order_of_events_is_found():
    def emit(cmd, ctx):
        ctx.emit(Paid(n=1))
        ctx.emit(Paid(n=2))

    app = app_of(choreographed().step(A), a=emit, others=[books(lambda event, ctx: ctx.state.append(event.n))])
    found = await violation("invariant", app, invariant=lambda world, runs: world.state("books")[:1] != [2])
    assert found.faults == ["delay"] and "the event for books.on-Paid is delayed" in str(found)


async def test_event_that_no_replay_can_handle_is_a_violation():
    app = app_of(choreographed().step(A), others=[books(raising(KeyError("total")), event=RunCompleted)])
    assert "a person replays it" in str(await violation("dead letters.*KeyError", app))


@pytest.mark.parametrize("mode", ["orchestrated", "choreographed"])
async def test_event_starts_one_run_which_meets_faults_like_any_other(mode):
    first, then = choreographed().step(A), Saga("then", Paid, mode=mode).starts_on(Paid).step(B, lambda run: Job())
    seen = set()

    async def note(world, runs):
        seen.add((world.ran.count("shop.a"), *(run.status for run in await world.runs(then))))

    await explore(app_of(first, then, a=pay), Job(), invariant=note, faults=1)
    assert seen == {(0,), (1, "completed"), (1, "compensated")}


async def test_event_that_a_replay_leaves_out_is_found(monkeypatch):
    finish = inbox.finish

    def forgetful(*arguments):
        decision = finish(*arguments)
        return replace(decision, record=decision.record and replace(decision.record, onward=None))

    monkeypatch.setattr(inbox, "finish", forgetful)
    found = await violation("emitted was never published", app_of(Saga("job", Job).step(A), a=pay))
    assert found.faults == ["die-after-commit"]


async def test_event_from_a_call_that_did_not_commit_is_found(monkeypatch):
    returned = handlers._returned

    def leaky(handler, result, ctx):
        ending = returned(handler, result, ctx)
        return dataclasses.replace(
            ending, events=[*ending.events, *(replace(event, id="stray") for event in ending.events)]
        )

    monkeypatch.setattr(handlers, "_returned", leaky)
    await violation("was published, though the handler", app_of(Saga("job", Job).step(A), a=pay))
