"""What each kind of ending of a handler does to its run, end to end."""

import asyncio
import threading
import time
import uuid

import pytest

from sagaflow import Failed, Participant, Retry, Step, TryAgain
from tests.site import A, B, C, Order, Receipt, Shop, always, blank, raises, saga, until

pytestmark = [pytest.mark.embedded_too, pytest.mark.both_modes]
both_kinds = pytest.mark.parametrize("transactional", [True, False], ids=["transactional", "outside"])


@both_kinds
async def test_steps_run_in_order_and_results_reach_the_caller(site, transactional):
    shop, order = Shop(transactional=transactional), saga()
    await site.run(order, shop)
    run = await site.finish(order, Order(n=7), id="o-1", labels={"customer": "c7"})
    assert (run.status, run[B], run.input, run.labels) == ("completed", Receipt(n=7), Order(n=7), {"customer": "c7"})
    assert shop.calls == ["a", "b", "c"]
    # A chain tells its starter directly, so the record can be behind.
    await until(lambda: site.sql(f"SELECT 1 FROM {site.table('runs')} WHERE status = 'completed'"))
    assert [note.event for note in await site.history("o-1")] == ["started", *["sent", "done"] * 3, "completed"]


async def test_failure_rolls_back_its_own_transaction_and_compensates_in_reverse(site):
    shop, order = Shop(transactional=True), saga()
    shop.on["c"] = always()
    await site.run(order, shop)
    run = await site.finish(order)
    assert (run.status, run.failure.step, run.failure.code, run.failure.message) == (
        "compensated",
        "shop.c",
        "card",
        "declined",
    )
    assert await site.effects() == ["a", "b", "-b", "-a"]


async def test_compensation_gets_the_input_result_and_key_of_its_action(site):
    seen = {}
    pay = Participant("shop")

    @pay.action(A)
    async def charge(cmd, ctx):
        seen["key"] = ctx.idempotency_key
        return Receipt(n=cmd.n + 1)

    @pay.compensation(A)
    async def refund(cmd, result, ctx):
        seen.update(cmd=cmd, result=result, action_key=ctx.action_key, own_key=ctx.idempotency_key)

    refuse = Step("shop.refuse", Order, keep="it always fails")

    @pay.action(refuse, fails_on=KeyError)
    async def fail(cmd, ctx):
        raise KeyError("no")

    order = saga(steps=[A, refuse])
    await site.run(order, pay)
    run = await site.finish(order, Order(n=1))
    assert (run.status, run.failure.code) == ("compensated", "KeyError")
    assert (seen["cmd"], seen["result"], seen["action_key"]) == (Order(n=1), Receipt(n=2), seen["key"])
    assert uuid.UUID(seen["own_key"]) != uuid.UUID(seen["key"])


@both_kinds
async def test_errors_are_retried_under_one_key(site, transactional):
    shop, order = Shop(transactional=transactional), saga()
    shop.on["b"] = raises(OSError("reset"), TryAgain(after=0.01))
    await site.run(order, shop)
    run = await site.finish(order)
    assert (run.status, run.steps[1].attempts) == ("completed", 3)
    assert len(shop.keys_of("b")) == 3 and len(set(shop.keys_of("b"))) == 1
    assert await site.effects() == (["a", "b", "c"] if transactional else [])


@pytest.mark.parametrize(("transactional", "reason"), [(True, "error"), (False, "unknown")])
@pytest.mark.parametrize("error", [OSError("down"), SystemExit(3), asyncio.CancelledError()], ids=repr)
async def test_run_stops_when_attempts_run_out_and_retry_resumes_it(site, transactional, reason, error):
    shop, order = Shop(transactional=transactional), saga()
    shop.on["b"] = always(error)
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert (run.status, run.reason, shop.calls) == ("stopped", reason, ["a", "b", "b", "b"])
    del shop.on["b"]
    await handle.act("retry", stop=run.stops)
    assert (await handle.wait(20)).status == "completed"
    assert len(set(shop.keys_of("b"))) == 1


async def test_stop_policy_resumes_at_the_failed_step_with_a_new_key(site):
    shop, order = Shop(), saga(on_failure="stop")
    shop.on["b"] = raises(Failed("no quota"))
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert (run.status, run.reason) == ("stopped", "failed")
    await handle.act("retry", stop=run.stops)
    assert (await handle.wait(20)).status == "completed"
    assert shop.calls == ["a", "b", "b", "c"] and len(set(shop.keys_of("b"))) == 2


async def test_failure_after_a_doubtful_attempt_is_unknown_until_a_person_resolves_it(site):
    shop, order = Shop(), saga()
    shop.on["b"] = raises(TimeoutError(), Failed("duplicate"))
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert (run.status, run.reason) == ("stopped", "unknown")
    run = await handle.act("resolve", stop=run.stops, done=True, result={"n": 41})
    await handle.act("retry", stop=run.stops)
    run = await handle.wait(20)
    assert (run.status, run[B], shop.calls) == ("completed", Receipt(n=41), ["a", "b", "b", "c"])


@pytest.mark.parametrize(
    ("finding", "status", "calls"),
    [
        (Receipt(n=5), "completed", ["c"]),
        (Failed("voided"), "compensated", ["-a"]),
        (LookupError("not found"), "stopped", []),
        (None, "stopped", []),
    ],
)
async def test_reconcile_decides_when_attempts_end_in_doubt(site, finding, status, calls):
    shop, order, asked = Shop(), saga(), []
    shop.on["b"] = always(TimeoutError())

    @shop.participant.reconcile(B)
    def find(cmd, ctx):
        asked.append(ctx.idempotency_key)
        if isinstance(finding, Exception):
            raise finding
        return finding

    await site.run(order, shop)
    assert (await site.finish(order)).status == status
    assert (shop.calls[4:], asked) == (calls, shop.keys_of("b")[:1])


@pytest.mark.parametrize(("transactional", "reason"), [(True, "definition_error"), (False, "unknown")])
@pytest.mark.parametrize("result", ["not a receipt", Receipt(n=1, text="x" * (17 << 20))], ids=["misfit", "huge"])
async def test_result_that_cannot_be_sent_is_never_taken_for_failure(site, transactional, reason, result):
    shop, order = Shop(transactional=transactional), saga()
    shop.on["b"] = lambda cmd, ctx: result
    await site.run(order, shop)
    run = await site.finish(order)
    assert (run.status, run.reason, shop.calls) == ("stopped", reason, ["a", "b"])
    assert await site.effects() == (["a"] if transactional else [])


@both_kinds
async def test_awkward_text_arrives_equal_and_huge_error_text_is_cut(site, transactional):
    text = "nul \0 ' \" \\u0000 $1 %s \U0001f600 \u2028"
    shop, order = Shop(transactional=transactional), saga()
    shop.on["c"] = always(Failed(f"{text} \ud800 amqp://me:hunter2@host " + "x" * 10**6))
    await site.run(order, shop)
    run = await site.finish(order, Order(n=10**40, text=text), id="id ' \" \\ é {a,b}", labels={"é'": '"\\'})
    assert (run.status, run[A]) == ("compensated", Receipt(n=10**40, text=text))
    assert run.failure.message.startswith(text) and len(run.failure.message) == 2000
    assert "hunter2" not in run.failure.message


async def test_compensation_has_its_own_budget_and_retry_resumes_the_rollback(site):
    shop, order = Shop(transactional=True), saga()
    shop.on.update({"b": raises(OSError(), OSError()), "c": always(), "-b": always(OSError("locked"))})
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert (run.status, run.reason, shop.calls.count("-b")) == ("stopped", "compensation_failed", 3)
    del shop.on["-b"]
    await handle.act("retry", stop=run.stops)
    run = await handle.wait(20)
    assert (run.status, run.failure.step, await site.effects()) == ("compensated", "shop.c", ["a", "b", "-b", "-a"])


@pytest.mark.servers_only
@pytest.mark.orchestrated_only
async def test_builder_bug_stops_one_run_and_retry_works_once_the_code_is_fixed(site):
    shop = Shop()
    broken = blank().step(A).step(B, lambda run: Order(n=1 // run.input.n))
    fixed = blank().step(A).step(B)
    await site.run(shop)
    old = await site.run(broken)
    bad, good = await asyncio.gather(site.finish(broken, Order(n=0)), site.finish(broken, Order(n=1)))
    assert (bad.reason, good.status) == ("definition_error", "completed")
    assert "ZeroDivisionError" in bad.failure.message
    await old.stop()
    await site.run(fixed)
    handle = site.client.handle(fixed, bad.id)
    await handle.act("retry", stop=bad.stops)
    assert (await handle.wait(20)).status == "completed"


async def test_plain_handlers_run_in_threads_with_the_state_of_the_lifespan(site):
    events, meeting = [], threading.Barrier(3, timeout=10)

    async def lifespan():
        events.append("opened")
        yield {"rate": 2}
        events.append("closed")

    shop, step = Participant("shop", lifespan=lifespan), Step("shop.a", Order, Receipt, keep="harmless")

    @shop.action(step)
    def price(cmd, ctx):
        meeting.wait()
        return Receipt(n=cmd.n * ctx.state["rate"])

    order = saga(steps=[step])
    process = await site.run(order, shop)
    runs = await asyncio.gather(*(site.finish(order, Order(n=n)) for n in range(3)))
    await process.stop()
    assert ([run[step].n for run in runs], events) == ([0, 2, 4], ["opened", "closed"])


@pytest.mark.servers_only
@pytest.mark.orchestrated_only
async def test_attempts_are_counted_across_a_restart_and_hold_no_message(site):
    shop, order = Shop(), saga(steps=[A], retry=Retry(attempts=2, delay=1))
    attempts = []

    def fail(cmd, ctx):
        attempts.append((ctx.attempt, time.monotonic()))
        raise OSError

    shop.on["a"] = fail
    await site.run(order)
    first = await site.run(shop)
    handle = await site.client.start(order, Order())
    await until(lambda: attempts)
    await first.stop()
    assert await site.depth(site.topology.commands(A.contract, False)) == 0
    await site.run(shop)
    assert (await handle.wait(20)).reason == "unknown"
    assert [attempt for attempt, _ in attempts] == [1, 2] and attempts[1][1] - attempts[0][1] >= 0.8


async def test_a_step_can_be_used_twice_under_two_names(site):
    shop, fee = Shop(), A.named("fee")
    order = blank().step(A).step(fee, lambda run: Order(n=run[A].n + 1)).step(C)
    shop.on["c"] = always()
    await site.run(order, shop)
    run = await site.finish(order, Order(n=1))
    assert (run[A].n, run[fee].n, shop.calls) == (1, 2, ["a", "a", "c", "-a", "-a"])
    assert len(set(shop.keys_of("a"))) == 2
