"""The explorer on the rest of the language. Some bugs are planted in the app, and some in the framework."""

import pytest
from msgspec.structs import replace

from sagaflow import Failed, InvalidInput, Saga, Signal
from sagaflow.core.engine import children, locks, rollback, user_code
from sagaflow.core.engine.transition import Transition
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.testing import Harness, explore
from tests.testing.apps import A, B, C, D, Job, app_of, endings, raising, violation

job = Saga("job", Job)
kid = Saga("kid", Job)
approval = Signal("approval", Job)


def twice(run):
    return [Job(n=0), Job(n=1)]


async def test_skipped_and_continue_steps_may_have_no_effect():
    saga = job.step(A, when=lambda run: False).step(B, on_failure="continue").step(C)
    assert await endings(app_of(saga)) == {
        "completed: b c",
        "completed: c",
        "compensated:",
        "compensated: b -b",
        "compensated: b c -c -b",
    }


async def test_builder_that_needs_a_continue_step_is_found():
    saga = job.step(A, on_failure="continue").step(B, lambda run: run[A] or Job())
    assert (await violation(r"stays stopped \(definition_error", app_of(saga))).faults == ["fail"]


async def test_on_rollback_is_called_once_it_is_armed_and_in_its_place():
    assert await endings(app_of(job.step(A).on_rollback(D).step(B))) == {
        "completed: a b",
        "compensated:",
        "compensated: a -a",
        "compensated: a -d -a",
        "compensated: a b -b -d -a",
    }


async def test_rollback_that_passes_over_an_armed_step_is_found(monkeypatch):
    monkeypatch.setattr(rollback, "LOCAL", {"on_rollback"})
    await violation("compensated, but shop.d took effect and was not undone", app_of(job.on_rollback(D).step(B)))


fanned = job.each(A, twice, parallel="both").step(B, parallel="both").step(C)


async def test_parallel_steps_happen_in_any_order_and_are_undone_in_the_reverse_of_the_definition():
    assert await endings(app_of(fanned, c=raising(Failed()))) >= {
        "compensated: a[0] a[1] b -b -a[1] -a[0]",
        "compensated: a[1] b a[0] -b -a[1] -a[0]",
        "compensated: a[0] b -b -a[0]",
    }


async def test_items_that_are_undone_in_the_wrong_order_are_found(monkeypatch):
    send_first = Transition.send_first

    def swapped(turn, name, **options):
        undo = turn.head.direction is Direction.UNDO
        send_first(turn, name.translate(str.maketrans("01", "10")) if undo else name, **options)

    monkeypatch.setattr(Transition, "send_first", swapped)
    await violation(
        r"a\[0\] was compensated while the later step shop.a\[1\] stood", app_of(fanned, c=raising(Failed()))
    )


async def test_step_that_counts_on_its_parallel_neighbour_is_found():
    app = app_of(
        job.step(A, parallel="both").step(B, parallel="both"),
        a=lambda cmd, ctx: ctx.state.update(a=True),
        b=lambda cmd, ctx: ctx.state.update(blind="a" not in ctx.state),
    )
    found = await violation("invariant", app, invariant=lambda world, runs: not world.state("shop").get("blind"))
    assert found.faults == ["lose"]


family = job.step(A).step(kid.step(B).step(C)).step(D)


async def test_child_is_undone_with_its_parent_and_its_failure_is_the_parents():
    assert await endings(app_of(family), (family, Job())) == {
        "completed: a b c d",
        "compensated:",
        "compensated: a -a",
        "compensated: a b -b -a",
        "compensated: a b c -c -b -a",
        "compensated: a b c d -d -c -b -a",
    }


async def test_child_that_is_stopped_for_good_after_its_pivot_leaves_its_parent_at_rest():
    saga = job.step(kid.pivot(B).step(C))
    assert await endings(app_of(saga, c=raising(Failed())), (saga, Job()), faults=0) == {"stopped: b"}


async def test_broken_compensation_in_a_child_is_found_and_named():
    app = app_of(family, undo_b=raising(KeyError("gone")))
    await violation(r"in run-1/kid: it stays stopped \(compensation_failed at shop.b", app, (family, Job()))


async def test_parent_that_does_not_wait_for_its_childs_rollback_is_found(monkeypatch):
    on_command = children.on_child_command

    def deaf(turn, command):
        on_command(turn, replace(command, direction=Direction.DO))

    monkeypatch.setattr(children, "on_child_command", deaf)
    monkeypatch.setattr(children, "_outcome", lambda report, direction: Outcome.DONE)
    await violation("while the later step kid/shop.c stood", app_of(family, d=raising(Failed())), (family, Job()))


def counter(saga):
    """Step a reads a count, and step b writes it back, plus one."""
    return app_of(
        saga.step(A, keep="it only reads").pivot(B),
        a=lambda cmd, ctx: ctx.state.update({ctx.run_id: ctx.state.get("count", 0)}),
        b=lambda cmd, ctx: ctx.state.update(count=ctx.state[ctx.run_id] + 1),
    )


async def test_lost_update_is_found_where_the_lock_keys_differ_and_not_where_they_agree():
    def counted(world, runs):
        return world.state("shop").get("count", 0) >= sum(run.status == "completed" for run in runs)

    app = counter(job.lock(lambda input: f"count:{input.n}"))
    await violation("invariant", app, Job(n=1), Job(n=2), invariant=counted)
    assert (await explore(app, Job(), Job(), invariant=counted, faults=1)).complete


async def test_run_may_be_cancelled_or_time_out_while_it_waits_for_a_slot():
    app = app_of(job.on_rollback(D).lock(lambda input: "pool", limit=1, timeout=60).step(A))
    assert await endings(app, Job(), Job()) >= {"completed completed: a a", "completed compensated: a -d"}


@pytest.mark.parametrize("limit", [None, 2])
async def test_lock_that_too_many_runs_hold_at_once_is_found(limit, monkeypatch):
    monkeypatch.setattr(locks, "take", lambda turn: True)
    app = app_of(job.lock(lambda input: "key", limit=limit).step(A))
    await violation(f'hold the lock "key" at once, and it has room for {limit or 1}', app, Job(), Job(), Job())


async def test_lock_that_is_never_released_is_found(monkeypatch):
    monkeypatch.setattr(Transition, "_release_locks", lambda transition, keep_exclusive: None)
    await violation(
        'run-1 is completed, and has not released the lock "key"', app_of(job.lock(lambda _: "key").step(A))
    )


async def test_run_may_be_cancelled_in_its_sleep_and_a_sleep_that_is_cut_short_is_found(monkeypatch):
    app = app_of(job.step(A).sleep(3600).step(B))
    assert await endings(app) == {"completed: a b", "compensated:", "compensated: a -a", "compensated: a b -b -a"}
    launch = Transition._launch

    def hasty(turn, call, *, settle):
        launch(turn, call, settle=settle)
        if call.step == "sleep":
            turn.head.flights["sleep"].deadline_at = turn.head.flights["sleep"].wake_at = turn.now + 1

    monkeypatch.setattr(Transition, "_launch", hasty)
    await violation("shop.b took effect before sleep was over", app)


def approve(run="run-1", n=1):
    return lambda world: world.signal(run, approval, Job(n=n))


def approved(saga, **options):
    return saga.step(A).wait(approval, require=lambda answer: answer.n > 0, **options).step(B)


async def test_wait_with_no_signal_is_a_rest_and_with_a_time_out_is_a_failure():
    assert await endings(app_of(approved(job))) == {"running: a", "compensated:", "compensated: a -a"}
    assert await endings(app_of(approved(job, timeout=60)), faults=0) == {"compensated: a -a"}
    assert await endings(app_of(approved(job)), setup=approve(n=0), faults=0) == {"compensated: a -a"}


async def test_signal_that_comes_after_its_time_out_is_found():
    def is_honoured(world, runs):
        return runs[0].failure is None or runs[0].failure.code != "timeout"

    options = {"setup": approve(), "invariant": is_honoured, "faults": 1}
    found = await violation("invariant", app_of(approved(job, timeout=86400)), **options)
    assert 'the signal "approval" is held up until the deadline has passed' in str(found)
    assert (await explore(app_of(approved(job)), Job(), **options)).complete


async def test_child_is_signalled_by_its_parents_id_and_its_step_or_rests_with_its_parent():
    saga = job.step(approved(kid)).step(C)
    assert await endings(app_of(saga), (saga, Job()), setup=approve("run-1/kid"), faults=0) == {"completed: a b c"}
    assert await endings(app_of(saga), (saga, Job())) == {"running: a", "compensated:", "compensated: a -a"}


async def test_run_that_sits_on_its_signal_is_found(monkeypatch):
    monkeypatch.setattr(user_code, "take_signal", lambda *arguments: None)
    await violation("it stays running", app_of(approved(job)), setup=approve())


async def test_signal_for_a_run_or_a_wait_that_does_not_exist_is_refused():
    with pytest.raises(InvalidInput, match='is for "run-2", but the runs are: run-1'):
        await explore(app_of(approved(job)), Job(), setup=approve("run-2"))
    with pytest.raises(InvalidInput, match='Saga "job" has no signal "approval"'):
        await explore(app_of(job.step(A)), Job(), setup=approve())


async def test_harness_sends_a_queued_signal_and_lists_children():
    saga = job.step(approved(kid))
    async with Harness(app_of(saga)) as h:
        handle = await h.start(saga, Job(), id="j-1")
        assert [(run.saga, run.status) for run in await h.runs()] == [("job", "running"), ("kid", "running")]
        h.signal("j-1/kid", approval, Job(n=1))
        assert ((await handle.wait()).status, h.ran) == ("completed", ["shop.a", "shop.b"])


async def test_run_that_gets_its_slot_only_at_the_next_poll_is_not_taken_for_stuck():
    app = app_of(job.lock(lambda input: "key").lock(lambda input: "pool", limit=1).step(A))
    assert await endings(app, Job(), Job(), faults=0) == {"completed completed: a a"}
