"""The orchestrator's record of a chain, and the rule by which it takes a run over."""

import asyncio

import pytest

from sagaflow import Refused
from sagaflow.core.engine import transition
from sagaflow.core.protocol.messages import Answer, Command
from tests.choreography.support import Tap, deliver, is_chained_reply, is_progress, recorded, runs_step, takeovers
from tests.site import A, B, C, Order, Shop, always, blank, saga, until


async def inbox_has(site, text):
    await until(lambda: site.sql("SELECT 1 FROM sagaflow.inbox WHERE strpos(record::text, $1) > 0", text))


@pytest.mark.parametrize("fails", [False, True])
async def test_hops_that_arrive_in_reverse_give_the_same_record(site, fails):
    shop, order, tap = Shop(), saga(), Tap(is_chained_reply)
    if fails:
        shop.on["c"] = always()
    await site.run(order, shop, orchestrates=False, prepare=tap)
    heard = [await site.finish(order, id=id) for id in ("forward", "reverse")]
    await until(lambda: len(tap.lost) == len(shop.calls) + 2)
    orchestrator = await site.run(order)
    for id, way in (("forward", list), ("reverse", reversed)):
        for hop in way([hop for hop in tap.lost if hop.id == id]):
            await deliver(site, hop)
    await until(lambda: is_empty(site))
    await orchestrator.stop()
    await site.run(order)
    for run in heard:
        record = await site.client.handle(order, run.id).status()
        assert (record.status, record.failure, record.steps) == (run.status, run.failure, run.steps)
    forward, reverse = [[(n.event, n.step, n.direction) for n in await site.history(run.id)] for run in heard]
    assert forward == reverse and (forward[0][0], forward[-1][0]) == ("started", heard[0].status)
    assert shop.calls == 2 * (["a", "b", "c", "-b", "-a"] if fails else ["a", "b", "c"])


async def is_empty(site):
    return await site.depth(site.topology.markers("order", hops=True)) == 0


async def test_lost_hop_is_made_up_for_by_the_orchestrator_which_then_owns_the_run(site, monkeypatch):
    shop, order, tap = Shop(transactional=True), saga(), Tap(runs_step(B))
    await site.run(order, shop, orchestrates=False, prepare=tap)
    handle = await site.client.start(order, Order())
    await until(lambda: tap.lost)
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.3)
    await site.run(order)
    assert ((await handle.wait(20)).status, await takeovers(site, handle.id)) == ("completed", ["shop.b"])
    replies = len(tap.sent(is_progress))
    await deliver(site, tap.lost[0])
    await until(lambda: len(tap.sent(is_progress)) > replies)
    assert (tap.sent(is_progress)[-1].hop, tap.sent(runs_step(C))) == (None, [])
    assert await site.effects() == ["a", "b", "c"]


async def test_starter_is_told_though_the_chain_was_set_going_again_by_the_orchestrator(site, monkeypatch):
    shop, order = Shop(), saga()
    tap = Tap(lambda envelope: runs_step(B)(envelope) or is_progress(envelope))
    await site.run(order, shop, orchestrates=False, prepare=tap)
    handle = await site.client.start(order, Order())
    await until(lambda: len(tap.lost) == 2)
    tap.loses = None
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.3)
    await site.run(order, prepare=Tap(lambda e: isinstance(e, Command) and e.step != A.name))
    assert ((await handle.wait(10)).status, shop.calls) == ("completed", ["a", "b", "c"])
    assert tap.sent(lambda envelope: isinstance(envelope, Answer) and envelope.run)


async def test_deadline_stops_a_chain_and_retry_settle_and_cancel_each_take_it_over(site):
    shop, order, tap = Shop(transactional=True), blank().step(A).step(B, deadline=2).step(C), Tap(runs_step(B))
    await site.run(order, shop, prepare=tap)
    verbs = ("retry", "settle", "cancel")
    handles = [await site.client.start(order, Order(), id=verb) for verb in verbs]
    runs = [await handle.wait(20) for handle in handles]
    assert {(run.status, run.reason, run.failure.step) for run in runs} == {("stopped", "deadline", "shop.b")}
    assert [await takeovers(site, verb) for verb in verbs] == [[], [], []]

    tap.loses = None
    retried, settled, cancelled = handles
    await asyncio.gather(*(handle.act(handle.id, stop=1) for handle in handles))
    assert (await recorded(settled, lambda run: run.steps[1].status == "not_done")).status == "stopped"
    await recorded(retried, lambda run: run.status == "completed")
    await recorded(cancelled, lambda run: run.status == "compensated")
    assert [await takeovers(site, verb) for verb in verbs] == [["shop.b"]] * 3

    # The hops were only slow. Each is fenced off.
    late = [command for command in tap.lost if command.hop]
    for hop in late:
        await deliver(site, hop)
    await until(lambda: len(tap.sent(lambda e: is_progress(e) and e.step == B.name)) == len(late))
    assert [await site.effects(verb) for verb in verbs] == [["a", "b", "c"], ["a"], ["a", "-a"]]


async def test_cancel_follows_the_chain_to_where_it_is_before_anything_is_compensated(site):
    shop, order, tap = Shop(), saga(), Tap(is_progress)
    gate = shop.hold("c")
    await site.run(order, shop, prepare=tap)
    handle = await site.client.start(order, Order())
    await until(lambda: "c" in shop.calls)
    assert [step.status for step in (await handle.cancel()).steps] == ["sent", "not_started", "not_started"]
    await inbox_has(site, '"settle":true')
    assert (await takeovers(site, handle.id), shop.calls) == ([], ["a", "b", "c"])
    tap.loses = None
    gate.set()
    assert ((await handle.wait(20)).status, shop.calls) == ("compensated", ["a", "b", "c", "-c", "-b", "-a"])
    assert await takeovers(site, handle.id) == ["shop.c"]


async def test_cancel_waits_until_the_orchestrator_has_heard_of_the_run(site):
    shop, order, tap = Shop(), saga(), Tap(lambda envelope: is_chained_reply(envelope) or runs_step(B)(envelope))
    await site.run(order, shop, prepare=tap)
    handle = await site.client.start(order, Order())
    await until(lambda: any(map(runs_step(B), tap.lost)))
    cancelling = asyncio.create_task(handle.cancel(timeout=20))
    await until(lambda: tap.sent(lambda envelope: isinstance(envelope, Answer) and envelope.error == "not_found"))
    await deliver(site, next(filter(is_chained_reply, tap.lost)))
    assert (await cancelling).cancel == "requested"
    assert ((await handle.wait(20)).status, shop.calls) == ("compensated", ["a", "-a"])


@pytest.mark.parametrize(
    ("done", "verb", "status", "rest"),
    [
        (True, "retry", "completed", ["c"]),
        (True, "cancel", "compensated", ["-b", "-a"]),
        (False, "cancel", "compensated", ["-a"]),
    ],
)
async def test_person_resolves_a_step_that_the_chain_left_unknown(site, done, verb, status, rest):
    shop, order = Shop(), saga()
    shop.on["b"] = always(TimeoutError())
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert run.reason == "unknown"
    run = await handle.act("resolve", stop=run.stops, done=done, result={"n": 7} if done else None)
    await handle.act(verb, stop=run.stops)
    assert ((await handle.wait(20)).status, shop.calls) == (status, ["a", "b", "b", "b", *rest])


async def test_forgotten_is_never_a_takeover(site):
    shop, order, tap = Shop(), saga(steps=[A, B]), Tap(is_progress)
    gate = shop.hold("b")
    await site.run(order, shop, prepare=tap)
    handle = await site.client.start(order, Order())
    await until(lambda: "b" in shop.calls)
    await site.mark_pruned()
    await site.sql("DELETE FROM sagaflow.inbox WHERE contract = 'shop.a'")
    await handle.cancel()
    run = await handle.wait(20)
    assert (run.reason, run.failure.code, await takeovers(site, handle.id)) == ("unknown", "forgotten", [])
    await handle.act("retry", stop=run.stops)
    assert (await handle.wait(20)).reason == "unknown"
    tap.loses = None
    gate.set()
    run = await recorded(handle, lambda run: run.status == "completed")
    assert (run.cancel, run.flags, shop.calls) == ("refused", (), ["a", "b"])
    with pytest.raises(Refused, match="final"):
        await handle.act("settle")


async def test_run_that_grows_too_large_to_travel_is_taken_over(site):
    shop, order, tap = Shop(), saga(), Tap()
    await site.run(order, shop, orchestrates=False, prepare=tap)
    handle = await site.client.start(order, Order(text="x" * 900_000))
    await until(lambda: tap.sent(lambda envelope: is_progress(envelope) and not envelope.hop))
    assert shop.calls == ["a", "b"]
    await site.run(order)
    run = await handle.wait(30)
    assert (run.status, len(run[C].text), await takeovers(site, run.id)) == ("completed", 900_000, ["shop.b"])
