"""Starts, which the first participant records: repeated, in conflict, too new, and across a change of mode."""

import asyncio

import pytest
from pydantic import BaseModel

from sagaflow import Conflict, InvalidInput, Saga
from sagaflow.client import broker_rpc
from sagaflow.client import handle as handles
from sagaflow.core.protocol.messages import Start
from sagaflow.process import triggers
from tests.choreography.support import Tap, deliver, is_chained_reply, recorded
from tests.site import A, B, Order, Shop, always, blank, raises, saga, until

MODES = ("orchestrated", "choreographed")


@pytest.mark.parametrize("fails", [False, True])
async def test_repeated_start_is_the_same_run_and_gets_the_outcome(site, fails, monkeypatch):
    shop, order, other = Shop(), saga(), await site.new_client()
    gate = shop.hold("b")
    if fails:
        shop.on["c"] = always()
    await site.run(order, shop, orchestrates=False)
    first = await site.client.start(order, Order(n=1), id="o-1")
    await until(lambda: "b" in shop.calls)
    meanwhile = await other.start(order, Order(n=1), id="o-1")
    gate.set()
    runs = [await first.wait(20)]
    for client, definition, input in [
        (site.client, order, Order(n=1)),
        (other, order, Order(n=1)),
        (other, "order", {"n": 1}),
    ]:
        runs.append(await (await client.start(definition, input, id="o-1")).wait(20))
    # A chain carries one client's address, so one that joins it on the way hears when it asks again.
    monkeypatch.setattr(broker_rpc, "FIRST_REMINDER", 0.1)
    runs.append(await meanwhile.wait(20))
    assert [(run.status, run.steps) for run in runs] == [("compensated" if fails else "completed", runs[0].steps)] * 5
    assert shop.calls == (["a", "b", "c", "-b", "-a"] if fails else ["a", "b", "c"])


async def test_repeated_start_gets_the_outcome_of_a_run_that_was_taken_over(site):
    shop, order = Shop(), saga(on_failure="stop")
    shop.on["b"] = always()
    await site.run(order, shop)
    handle = await site.client.start(order, Order(), id="o-1")
    stopped = await handle.wait(20)
    del shop.on["b"]
    await handle.act("retry", stop=stopped.stops)
    await handle.wait(20)
    assert ((await site.finish(order, id="o-1")).status, shop.calls) == ("completed", ["a", "b", "b", "c"])


async def test_another_input_or_saga_is_a_conflict_and_a_bad_input_is_refused(site):
    shop, order, other = Shop(), saga(), saga("other")
    await site.run(order, other, shop, orchestrates=False)
    await site.finish(order, Order(n=1), id="o-1")
    with pytest.raises(Conflict, match="another input"):
        await site.finish(order, Order(n=2), id="o-1")
    with pytest.raises(Conflict, match='saga "order"'):
        await site.finish(other, Order(n=1), id="o-1")
    with pytest.raises(InvalidInput, match="does not fit"):
        await site.finish("order", {"n": "many"})
    assert shop.calls == ["a", "b", "c"]


async def test_start_whose_record_cannot_be_read_is_a_dead_letter_and_holds_up_no_other(site):
    shop, order = Shop(), saga(steps=[A])
    await site.run(order, shop, orchestrates=False)
    await site.finish(order, id="o-1")
    await site.sql("""UPDATE sagaflow.inbox SET record = '{"round": "torn"}' WHERE contract = 'start'""")
    await deliver(site, Start(saga="order", id="o-1", input={}, choreographed=True))
    (letter,) = await site.take(site.topology.dead)
    assert "cannot be read or written" in letter.headers["sagaflow-reason"]
    assert ((await site.finish(order)).status, shop.calls) == ("completed", ["a", "a"])


@pytest.mark.parametrize("holder", ["worker", "orchestrator"])
async def test_start_that_is_too_new_waits_for_its_version_without_spinning(site, holder, monkeypatch):
    monkeypatch.setattr(triggers, "DEFER_START_FOR", 0.2)
    shop, tap, newest = Shop(), Tap(), saga(version=3)
    parts = [shop] if holder == "worker" else [saga(version=2, mode="orchestrated")]
    outdated = await site.run(saga(), *parts, orchestrates=holder != "worker", prepare=tap)
    began = asyncio.get_running_loop().time()
    finishing = asyncio.create_task(site.finish(newest))
    await until(lambda: len(tap.sent(lambda envelope: isinstance(envelope, Start))) >= 4)
    assert asyncio.get_running_loop().time() - began > 0.75 and shop.calls == []
    await outdated.stop()
    await site.run(newest, shop, orchestrates=False)
    assert (await finishing).version == 3


@pytest.mark.parametrize("keeps_old", [True, False])
@pytest.mark.parametrize(("was", "becomes"), [MODES, MODES[::-1]])
async def test_change_of_mode_strands_no_start(site, was, becomes, keeps_old, monkeypatch):
    shop, old, new = Shop(), saga(mode=was), saga(steps=[A, B], mode=becomes, version=2)
    await (await site.run(old, shop)).stop()
    with monkeypatch.context() as patch:
        patch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.01)
        queued = await site.client.start(old, Order())
    await site.run(*([old] if keeps_old else []), new, shop)
    late = [await site.client.start(*start) for start in [(old, Order()), (new, Order()), ("order", {})]]
    assert {(await handle.status()).version for handle in late} == {2}
    runs = [await handle.wait(20) for handle in (queued, *late)]
    assert ({(run.status, run.version) for run in runs}, sorted(shop.calls)) == ({("completed", 2)}, [*"aaaabbbb"])


class Stricter(BaseModel):
    address: str


@pytest.mark.parametrize(("was", "becomes"), [MODES, MODES[::-1]])
async def test_start_that_fits_only_the_old_version_runs_in_the_old_mode(site, was, becomes):
    shop, old = Shop(), saga(mode=was)
    await site.run(old, Saga("order", Stricter, version=2, mode=becomes).step(A, lambda run: Order()), shop)
    run = await (await site.client.start(old, Order())).wait(10)
    assert (run.status, run.version, shop.calls) == ("completed", 1, ["a", "b", "c"])


async def test_handle_waits_for_the_record_of_a_start_that_was_passed_on_to_a_chain(site):
    shop, new = Shop(), saga(version=2)
    tap = Tap(lambda envelope: envelope.type == "reply")
    await site.run(saga(mode="orchestrated"), new, shop, prepare=tap)
    handle = await site.client.start(saga(mode="orchestrated"), Order())
    asking = asyncio.create_task(handle.status(20))
    await until(lambda: tap.lost and tap.sent(lambda envelope: getattr(envelope, "error", None) == "not_found"))
    await deliver(site, tap.lost[0])
    assert (await asking).version == 2


@pytest.mark.parametrize("orchestrates", [True, False])
async def test_stop_that_is_heard_before_the_wait_needs_no_record(site, orchestrates):
    shop, order = Shop(), saga(on_failure="stop")
    shop.on["a"] = always()
    await site.run(order, shop, orchestrates=orchestrates, prepare=Tap(is_chained_reply))
    handle = await site.client.start(order, Order())
    assert [(await handle.wait(20)).reason for _ in range(2)] == ["failed", "failed"]


async def test_another_client_waits_for_a_record_that_is_a_moment_behind(site, monkeypatch):
    monkeypatch.setattr(handles, "RECORD_LAG", 20)
    order, tap = saga(), Tap(is_chained_reply)
    await site.run(order, Shop(), prepare=tap)
    await site.finish(order, id="o-1")
    waiting = asyncio.create_task((await site.new_client()).handle(order, "o-1").wait(20))
    await until(lambda: len(tap.lost) == 4 and tap.sent(lambda sent: getattr(sent, "error", None) == "not_found"))
    await deliver(site, tap.lost[-1])
    assert (await waiting).status == "completed"


async def test_builder_that_raises_at_the_start_stops_the_run_and_retry_mends_it(site):
    shop, bug = Shop(), raises(KeyError("sku"))
    order = blank().step(A, lambda run: bug(None, None) or Order()).step(B)
    await site.run(order, shop)
    handle = await site.client.start(order, Order())
    run = await handle.wait(20)
    assert (run.reason, shop.calls) == ("definition_error", [])
    await handle.act("retry", stop=run.stops)
    await recorded(handle, lambda run: run.status == "completed")
    assert shop.calls == ["a", "b"]


async def test_start_does_not_bounce_between_processes_that_disagree_about_the_mode(site):
    shop, old, new = Shop(), saga(), saga(steps=[A], mode="orchestrated", version=2)
    outdated = await site.run(old)
    await site.run(old, new, shop, orchestrates=False)
    handle = await site.client.start(old, Order())
    assert ((await handle.status()).status, shop.calls) == ("pending", [])
    await outdated.stop()
    await site.run(old, new)
    assert ((await handle.wait(20)).version, shop.calls) == (2, ["a"])
