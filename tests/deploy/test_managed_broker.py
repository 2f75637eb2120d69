"""A broker with the policies and limits that managed services set, and one that comes back empty."""

import asyncio
import json

import pytest

from sagaflow import Participant, RunCompleted, Step
from sagaflow.ops import dead_letters
from sagaflow.ops.console import open_console
from sagaflow.ops.doctor import examine
from sagaflow.ops.queues import queue_health
from tests.adapters.services import Service
from tests.site import A, B, Order, Shop, blank, saga, until
from tests.worker.test_events import Paid, listener

LIMIT_SIZE = "N = %d, application:set_env(rabbit, max_message_size, N), persistent_term:put(max_message_size, N)."


@pytest.fixture
def servers(own_servers):
    return own_servers


@pytest.fixture
def ctl(own_servers):
    return lambda *words: asyncio.to_thread(own_servers.rabbitmq.ctl, *words)


@pytest.fixture
def policy(ctl, namespace):
    return lambda queues, **keys: ctl(
        "set_policy", namespace, rf"^{namespace}\.{queues}", json.dumps(keys).replace("_", "-"), "--apply-to", "queues"
    )


async def test_looking_keeps_every_dead_letter_and_their_order_under_a_delivery_limit(site, policy):
    await policy("", delivery_limit=20)
    await site.run(saga(steps=[A]))
    console = await site.stack.enter_async_context(open_console(site.settings))
    # The broker itself dead-letters the first, which gives it an x-death header.
    await site.publish(commands := site.topology.commands(A.contract, False), b"rejected")
    queue = await (await site.channel()).get_queue(commands.queue)
    await (await until(lambda: queue.get(fail=False))).reject()
    await until(lambda: dead_letters.count(console))
    for n in range(4):
        await site.publish(site.topology.dead, b"%d" % n, headers={"sagaflow-reason": f"reason {n}"})
    letters = await dead_letters.read(console)
    assert len(letters) == 5 and letters[0].queue == commands.queue

    for _ in range(22):
        assert (await queue_health(console)).dead_letters == 5
    for _ in range(3):
        assert await dead_letters.read(console, 2) == letters[:2]
        assert await dead_letters.find(console, letters[2].id) == letters[2]
    for gone in (1, 2, 3):
        await dead_letters.clear(
            console, lambda one, id=letters[-gone].id: one.id == id, replay=False, what="one", by="ops", why=None
        )
        assert await dead_letters.read(console) == letters[:-gone]


async def test_dead_letters_can_be_read_and_discarded_while_no_copy_can_be_made(site):
    await site.run(saga(steps=[A]))
    console = await site.stack.enter_async_context(open_console(site.settings))
    await site.publish(site.topology.dead, b"one", headers={"sagaflow-reason": "a test"})
    await (await (await site.channel()).get_queue(site.topology.dead.queue)).unbind(*site.topology.dead[:2])
    (letter,) = await dead_letters.read(console)
    assert await dead_letters.clear(console, bool, replay=False, what="all", by="ops", why=None) == [letter]
    assert await dead_letters.read(console) == []


async def test_choreography_goes_on_when_its_full_hops_queue_refuses(site, policy):
    await policy("hops", overflow="reject-publish", max_length=1)
    shop, order = Shop(), saga(steps=[A, B], mode="choreographed", deadline=1)
    await site.work(order, shop)
    # There are more starts than the first participant takes at once, and each is repeated.
    for id in [f"o-{n}" for n in range(20)] * 2:
        assert (await site.finish(order, id=id)).status == "completed"
    assert sorted(shop.calls) == ["a"] * 20 + ["b"] * 20

    async def owes_nothing():
        return not await site.sql("SELECT 1 FROM sagaflow.inbox WHERE wake_at IS NOT NULL")

    await until(owes_nothing)
    await site.run(order)
    assert (await site.record_of(site.client.handle(order, "o-0"))).status == "completed"


async def test_events_wait_for_absent_subscribers_after_the_broker_comes_back_empty(site, ctl):
    shop, order, (books, booked) = Shop(), saga(steps=[A]), listener("books", Paid, RunCompleted)
    follow_up = blank("follow_up").starts_on(Paid, lambda event: Order(), id=lambda event: "next").sleep(0.01)
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=7))
    await (await site.run(follow_up, books)).stop()
    await site.run(order, shop)
    await site.finish(order)
    for verb in ("stop_app", "reset", "start_app"):
        await ctl(verb)
    client = await site.new_client()
    await (await client.start(order, Order())).wait(30)

    await site.run(follow_up, books)
    await until(lambda: {type(event) for event, _ in booked} == {Paid, RunCompleted})
    assert (await site.record_of(client.handle(follow_up, "next"))).status == "completed"


async def test_subscription_on_record_in_a_services_database_is_restored_too(site, ctl, mariadb_url):
    service, order, (books, booked) = Service(site, "session", mariadb_url), saga(steps=[A]), listener("books", Paid)
    await service.query("CREATE TABLE effects (run varchar(50), what varchar(20))")
    books.db = service.adapter()
    await (await site.run(books)).stop()
    await site.run(order, service.shop(a=lambda tx: tx.ctx.emit(Paid(n=7))))
    for verb in ("stop_app", "reset", "start_app"):
        await ctl(verb)
    await (await (await site.new_client()).start(order, Order())).wait(30)
    await site.run(books)
    await until(lambda: [event for event, _ in booked] == [Paid(n=7)])


async def test_worker_has_more_queues_than_a_connection_has_channels(site, ctl):
    wide, steps = Participant("wide"), [Step(f"wide.s{n}", Order, keep="unused") for n in range(20)]
    for step in steps:
        wide.action(step)(lambda cmd, ctx: None)
    await ctl("eval", "application:set_env(rabbit, channel_max, 24).")
    try:
        await site.run(order := saga(steps=steps), wide)
        assert (await site.finish(order)).status == "completed"
    finally:
        await ctl("eval", "application:set_env(rabbit, channel_max, 2047).")


async def test_doctor_names_a_low_message_size_limit_and_a_lost_subscription(site, ctl):
    await (await site.run(listener("books", Paid)[0])).stop()
    await (await site.channel()).queue_delete(queue := site.topology.subscription("books", "Paid").queue)
    await ctl("eval", LIMIT_SIZE % 1048576)
    try:
        faults = {finding.check: finding.text async for finding in examine(site.settings) if not finding.ok}
    finally:
        await ctl("eval", LIMIT_SIZE % 16777216)
    assert "max_message_size" in faults["message size"] and f"{queue} is on record but missing" in faults["queues"]
