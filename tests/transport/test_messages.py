"""What travels on the broker: packs, bad messages and who may say what."""

import asyncio
import json

import pytest

from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Start
from tests.site import A, B, Order, Shop, saga, until

GARBAGE = {
    b"": "not a valid envelope",
    b"\xff\xfe{}": "not a valid envelope",
    b"42": "not a valid envelope",
    b'{"type": "command"}': "missing required field `saga`",
    b'{"type": "start", "v": 2}': "wire version",
    b"[" * 10_000: "not a valid pack",
    b'"' + b"x" * (9 << 20) + b'"': "the limit is 8,388,608",
}


@pytest.mark.parametrize(
    ("mode", "queue"),
    [
        *(("orchestrated", queue) for queue in ("commands", "requests", "replies")),
        *(("choreographed", queue) for queue in ("starts", "hops")),
    ],
    indirect=["mode"],
)
async def test_unreadable_messages_are_kept_intact_with_a_reason_and_the_next_one_runs(site, queue):
    order = saga()
    await site.run(order, Shop())
    route = {
        "commands": site.topology.commands(A.contract, False),
        "requests": site.topology.requests("order"),
        "replies": site.topology.replies("order", A.contract),
        "starts": site.topology.starts("order"),
        "hops": site.topology.replies("order", A.contract, True),
    }[queue]
    for body in GARBAGE:
        await site.publish(route, body)
    assert (await site.finish(order)).status == "completed"
    letters = await site.take(site.topology.dead, len(GARBAGE))
    assert {letter.body for letter in letters} == set(GARBAGE)
    for letter in letters:
        assert GARBAGE[letter.body] in letter.headers["sagaflow-reason"]
        assert letter.headers["sagaflow-queue"] == route.queue


async def test_bad_envelope_in_a_pack_does_not_spoil_its_neighbours(site):
    shop, order = Shop(), saga(steps=[A])
    await site.run(order, shop)
    starts = [wire.encode(Start(saga="order", id=id, input={})) for id in ("one", "two")]
    await site.publish(site.topology.requests("order"), b'[%b,{"type":"start"},%b]' % tuple(starts))
    await until(lambda: sorted(shop.done) == [("one", "a"), ("two", "a")])
    assert (await site.take(site.topology.dead))[0].body == b'{"type":"start"}'


def reply_to(command, **fields):
    echoed = {name: command[name] for name in ("v", "saga", "id", "uid", "contract", "step", "direction", "round")}
    return json.dumps({**echoed, "type": "reply", **fields}).encode()


async def test_reply_counts_only_by_its_own_participants_exchange(site):
    other = type(A)("other.x", Order, keep="unused")
    order = saga(steps=[A, other])
    await site.run(order)
    handle = await site.client.start(order, Order())
    command = json.loads((await site.take(site.topology.commands(A.contract, False)))[0].body)
    proper = site.topology.replies("order", A.contract)
    forged = reply_to(command, outcome="done", result={"n": 1})
    await site.publish(site.topology.replies("order", other.contract), forged)
    await site.publish(proper._replace(exchange="", key=proper.queue), forged)
    letters = await site.take(site.topology.dead, 2)
    assert all(proper.exchange in letter.headers["sagaflow-reason"] for letter in letters)
    await site.publish(proper, reply_to(command, outcome="failed", code="no"))
    assert (await handle.wait(20)).status == "compensated"


@pytest.mark.parametrize("quick", [True, False])
async def test_commands_are_packed_only_once_their_participant_says_that_they_are_quick(site, quick):
    order, route = saga(steps=[A]), site.topology.commands(A.contract, False)
    await site.run(order)
    handle = await site.client.start(order, Order())
    command = json.loads((await site.take(route))[0].body)
    reply = reply_to(command, outcome="done", result={"n": 1}, quick=quick)
    await site.publish(site.topology.replies("order", A.contract), reply)
    await handle.wait(20)
    await asyncio.gather(*(site.client.start(order, Order()) for _ in range(50)))
    (message,) = await site.take(route)
    assert len(wire.decode(message.body)) == (50 if quick else 1)


async def test_slow_command_does_not_hold_back_the_replies_of_its_pack(site):
    shop, order, gate = Shop(), saga(steps=[A]), asyncio.Event()

    async def slow_for_one(cmd, ctx):
        if cmd.n == 3:
            await gate.wait()

    shop.on["a"] = slow_for_one
    await site.run(order, shop)
    await site.finish(order)
    handles = await asyncio.gather(*(site.client.start(order, Order(n=n)) for n in range(10)))
    slow = handles.pop(3)
    assert {(await handle.wait(20)).status for handle in handles} == {"completed"}
    gate.set()
    assert (await slow.wait(20)).status == "completed"


async def test_slow_work_spreads_over_workers_and_starves_no_other_step(site):
    shops, slow, quick = [Shop() for _ in range(3)], saga("slow", [A]), saga("quick", [B])
    await site.run(slow, quick)
    for shop in shops:
        shop.hold("a")
        await site.run(shop, concurrency=2)
    await asyncio.gather(*(site.client.start(slow, Order()) for _ in range(10)))
    await until(lambda: [shop.calls for shop in shops] == [["a", "a"]] * 3)
    assert (await site.finish(quick)).status == "completed"
    assert await site.depth(site.topology.commands(A.contract, False)) == 4


async def test_namespaces_share_servers_and_nothing_else(site):
    order, ours, theirs = saga(), Shop(), Shop()
    settings = site.settings.model_copy(update={"namespace": site.settings.namespace + "-2"})
    await asyncio.gather(site.run(order, ours), site.run(order, theirs, settings=settings))
    neighbour = await type(site)(site.stack, settings.broker_url, settings.database_url, settings.namespace).open()
    runs = [await place.finish(order, Order(n=n), id="o-1") for n, place in enumerate([site, neighbour])]
    assert [run[A].n for run in runs] == [0, 1] and ours.calls == theirs.calls == ["a", "b", "c"]
