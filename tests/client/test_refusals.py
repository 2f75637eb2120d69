"""A refused start or signal becomes a dead letter only if its caller was not told."""

import asyncio

import pytest

from sagaflow import App, Conflict, InvalidInput, NotFound, Refused, WaitTimeout
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Answer
from sagaflow.process import refusals
from sagaflow.testing import Harness
from tests.choreography.support import Tap
from tests.site import A, Order, Shop, saga, until


@pytest.fixture
def quick(monkeypatch):
    """A test shortens `RECEIPT_TIMEOUT` itself, from the point at which no receipt is to come."""
    for name, seconds in {"RECEIPT_TIMEOUT": 60, "POLL": 0.05, "CATCH_UP": 0}.items():
        monkeypatch.setattr(refusals, name, seconds)


async def dead_letters(site, process, count):
    """What they are about, once there are that many and no refusal waits for a receipt any more."""
    transport, queue = process.environment.transport, site.topology.dead.queue

    async def settled():
        held = await site.sql(f"SELECT 1 FROM {site.table('outbox')} WHERE namespace = $1", site.settings.namespace)
        return not held and (depth := await transport.depth(queue)) and depth.ready >= count

    await until(settled)
    return sorted([wire.decode(letter.body)[0].id async for letter in transport.browse(queue, None)])


async def be_refused(client, order):
    handle = await client.start(order, Order(), id="told")
    await handle.wait(20)
    with pytest.raises(Conflict):
        await client.start(order, Order(n=1), id="told")
    with pytest.raises(InvalidInput):
        await client.start("order", {"n": "many"})
    with pytest.raises(InvalidInput, match="has no signal"):
        await handle.signal("typo")
    with pytest.raises(InvalidInput, match="input 0") as first:
        await client.start_many("order", [{"n": "many"}] * 20)
    assert "19 more" in first.value.__notes__[-1]


@pytest.mark.both_modes
@pytest.mark.embedded_too
@pytest.mark.usefixtures("quick")
async def test_only_a_refusal_that_its_caller_did_not_get_is_a_dead_letter(site, monkeypatch):
    order, tap = saga(steps=[A]), Tap()
    process = await site.run(order, Shop(), prepare=tap)
    await be_refused(site.client, order)

    monkeypatch.setattr(refusals, "RECEIPT_TIMEOUT", 0)
    tap.loses = lambda envelope: isinstance(envelope, Answer)
    gone = asyncio.create_task(site.client.start("order", {"n": "many"}, id="gone"))
    await until(lambda: any(answer.error for answer in tap.lost))
    gone.cancel()
    with pytest.raises(WaitTimeout):
        await site.client.handle(order, "unheard").signal("typo", timeout=0.05)
    with pytest.raises(WaitTimeout):
        await site.client.handle(order, "a stale action").cancel(timeout=0.05)
    assert await dead_letters(site, process, 2) == ["gone", "unheard"]


@pytest.mark.usefixtures("quick")
async def test_late_copy_of_a_refused_start_leaves_no_dead_letter_either(site, monkeypatch):
    process, rpc, sent, answers = await site.run(saga(steps=[A]), Shop()), site.client._rpc, [], []
    send, on_answer = rpc.send, rpc.on_answer
    monkeypatch.setattr(rpc, "send", lambda pending: sent.append(pending) or send(pending))
    monkeypatch.setattr(rpc, "on_answer", lambda answer: answers.append(answer) or on_answer(answer))
    with pytest.raises(InvalidInput):
        await site.client.start("order", {"n": "many"})
    assert await dead_letters(site, process, 0) == []
    await send(sent[0])
    await until(lambda: len(answers) == 2)
    assert await dead_letters(site, process, 0) == []


@pytest.mark.both_modes
@pytest.mark.usefixtures("quick")
async def test_start_that_is_refused_after_it_has_returned_is_a_dead_letter(site, monkeypatch):
    monkeypatch.setattr("sagaflow.client.client.RECORD_TIMEOUT", 0.01)
    monkeypatch.setattr(refusals, "RECEIPT_TIMEOUT", 0)
    order = saga(steps=[A])
    handles = [await site.client.start(order, Order(n=n), id="late") for n in range(2)]
    process = await site.run(order, Shop())
    with pytest.raises(Conflict):
        await asyncio.gather(*(handle.wait(20) for handle in handles))
    assert await dead_letters(site, process, 1) == ["late"]


@pytest.mark.both_modes
async def test_harness_keeps_no_dead_letter_of_what_it_has_raised():
    order = saga(steps=[A])
    async with Harness(App(sagas=[order], participants=[Shop().participant])) as h:
        await be_refused(h, order)
        with pytest.raises(Refused):
            await h.handle(order, "told").act("abandon")
        with pytest.raises(NotFound):
            await h.handle("order", "typo").cancel()
        await h.advance(60)
        assert h.dead_letters == []

        h._on_answer = h._broker._on_answer = lambda answer: None
        assert not (await h.start(order, Order(n=1), id="told")).recorded
        await h.advance(60)
        assert [(start.id, start.awaited) for start, _ in h.dead_letters] == [("told", None)]
