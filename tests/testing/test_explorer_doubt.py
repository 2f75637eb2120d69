"""The explorer on steps whose outcome is in doubt. The bugs are planted in the framework."""

import pytest
from msgspec.structs import replace

from sagaflow import Retry, Saga
from sagaflow.core.engine import actions
from sagaflow.core.inbox import Verdict, endings
from sagaflow.core.protocol.messages import Verb
from sagaflow.core.protocol.status import Outcome
from sagaflow.testing import Harness, explore
from tests.testing import apps
from tests.testing.apps import A, B, Job, Paid, app_of, raising, violation

job = Saga("job", Job)
one_try = Saga("job", Job, retry=Retry(attempts=1)).step(A).step(B)


def resolve_as(done, monkeypatch):
    resolve = actions._VERBS[Verb.RESOLVE]
    monkeypatch.setitem(actions._VERBS, Verb.RESOLVE, lambda turn, act: resolve(turn, replace(act, done=done)))


async def test_failure_that_is_believed_after_an_attempt_in_doubt_is_found(monkeypatch):
    app = app_of(job.step(A), outside=[A])
    assert await apps.endings(app, faults=2) == {"completed: a", "compensated:", "compensated: a -a"}
    monkeypatch.setattr(endings, "_is_believed_failure", lambda record, claim, verdict: verdict is Verdict.FAILED)
    found = await violation("it is compensated, but shop.a took effect and was not undone", app)
    assert found.faults == ["die-after-effect", "fail"]


async def test_resolve_that_loses_a_step_that_is_done_is_found_and_is_not_counted_as_a_fault(monkeypatch):
    app = app_of(one_try, outside=[A])
    assert (await explore(app, Job(), faults=1)).complete
    resolve_as(False, monkeypatch)
    found = await violation("shop.a is recorded as blocked, but it took effect", app, faults=1)
    assert found.faults == ["time-out"] and found.replay.endswith(":resolve")
    assert "a person resolves shop.a as done" in str(found) and "which has 1 fault" in str(found)


async def test_resolve_that_invents_a_step_that_is_not_done_is_found(monkeypatch):
    resolve_as(True, monkeypatch)
    found = await violation("shop.a was compensated, though it had not been done", app_of(job.step(A), outside=[A]))
    assert found.faults == ["die-before-effect", "cancel"] and "resolves shop.a as not done" in str(found)


async def test_person_retries_a_step_whose_events_a_resolve_would_lose():
    app = app_of(one_try, outside=[A], a=lambda cmd, ctx: ctx.emit(Paid()))

    def is_announced(world, runs):
        return runs[0].status != "completed" or len(world.events(Paid)) == 1

    assert (await explore(app, Job(), invariant=is_announced, faults=1)).complete


async def test_harness_checks_the_same_promises_and_leaves_out_a_step_that_the_test_resolved(monkeypatch):
    async with Harness(app_of(one_try, outside=[A], a=raising(TimeoutError()))) as h:
        handle = await h.start(one_try, Job())
        await h.resolve(handle, done=True)
        assert ((await h.retry(handle)).status, h.ran) == ("completed", ["shop.b"])
        h.check_promises()

    def take_for_done(record, claim, now, after):
        return endings.close(record, claim.command, now, Outcome.DONE)

    monkeypatch.setattr(endings, "_try_again", take_for_done)
    async with Harness(app_of(one_try, outside=[A], a=raising(TimeoutError()))) as h:
        await h.start(one_try, Job())
        with pytest.raises(AssertionError, match="it is completed, but shop.a never took effect"):
            h.check_promises()
