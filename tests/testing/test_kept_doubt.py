"""A `keep` step or a subscriber that says `Failed` after an attempt that may have had its effect."""

import pytest
from msgspec.structs import replace

from sagaflow import App, Failed, Participant, Saga
from sagaflow.core.inbox import Verdict, commands
from sagaflow.ops.advice import advise
from sagaflow.testing import Harness
from tests.core.driver import Driver, Inbox, blank, charge, key_of, reserve
from tests.site import A, B, Order, Shop, raises
from tests.testing import apps
from tests.testing.apps import Job, Paid, app_of, violation


def fee(**options):
    return Saga("order", Order, **options).step(A).step(B, keep="a fee")


async def keys_through_retries(mode, *errors):
    """The number of each call's key, where a person retries the run until it completes."""
    shop, order = Shop(), fee(mode=mode, on_failure="stop")
    shop.on["b"] = raises(*errors)
    async with Harness(App(sagas=[order], participants=[shop.participant])) as h:
        handle = await h.start(order, Order())
        while (await handle.wait()).reason == "failed":
            await h.retry(handle)
        assert (await handle.status()).status == "completed"
        h.check_promises()
    keys = shop.keys_of("b")
    return [list(dict.fromkeys(keys)).index(key) for key in keys]


@pytest.mark.both_modes
@pytest.mark.parametrize(
    ("errors", "keys"),
    [
        ([TimeoutError(), Failed(), Failed()], [0, 0, 0, 0]),
        ([TimeoutError(), Failed(), Failed(certain=True)], [0, 0, 0, 1]),
        ([Failed(), TimeoutError(), Failed()], [0, 1, 1, 1]),
    ],
)
async def test_key_of_a_kept_step_changes_only_when_no_attempt_is_in_doubt(mode, errors, keys):
    assert await keys_through_retries(mode, *errors) == keys


def failed_in_doubt(**options):
    run = Driver(blank(**options).step(reserve).step(charge, keep="a fee"), done=1)
    run.work(Verdict.RAISED, Verdict.FAILED)
    return run


def test_run_rolls_back_and_says_that_the_effect_may_stand():
    run = failed_in_doubt()
    assert (run.trail[-1], run.report.failure.message) == ("undo reserve", "text")
    assert "text (an earlier attempt may have had its effect)" in [note.text for note in run.notes]
    run.reply("done")
    assert [effect.step for effect in advise(run.run).may_stand] == ["shop.charge"]


def test_retry_after_the_record_is_pruned_is_not_run_under_a_new_key():
    run = failed_in_doubt(on_failure="stop")
    key, run.now = key_of(Inbox().receive(run.command).claim), run.now + 1000
    run.act("retry")
    run.apply(Inbox(pruned_before=run.now - 1).receive(run.command).reply)
    assert run.state == "stopped: unknown"
    run.act("resolve", done=False)
    run.act("retry")
    assert key_of(Inbox(pruned_before=run.now - 1).receive(run.command).claim) == key


def test_worker_keeps_the_key_for_an_orchestrator_that_knows_nothing_of_the_doubt():
    run = failed_in_doubt(on_failure="stop")
    claim = run.inbox.receive(replace(run.command, round=3, failed_round=1)).claim
    assert key_of(claim) == key_of(Inbox().receive(run.command).claim)


def with_subscriber():
    books = Participant("books")
    books.on(Paid)(_note)
    return app_of(Saga("job", Job).step(apps.A), others=[books], a=lambda cmd, ctx: ctx.emit(Paid()))


async def _note(event, ctx):
    pass


def with_kept_step():
    return app_of(Saga("job", Job, on_failure="stop").step(apps.A, keep="a fee"), outside=[apps.A])


@pytest.mark.parametrize("make", [with_kept_step, with_subscriber])
async def test_explorer_finds_a_key_that_changes_in_doubt(make, monkeypatch):
    reopen = commands._open
    monkeypatch.setattr(
        commands, "_open", lambda old, *rest: reopen(replace(old, doubt=old.doubt and not old.outcome), *rest)
    )
    found = await violation("took effect (twice|2 times)", make())
    assert found.faults == ["die-after-effect", "fail"]
