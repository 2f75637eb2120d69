"""Whatever a committed change owes is published, whichever copies of its message the broker still has."""

import asyncio

import pytest
from pydantic import BaseModel

from chaos.proxy import Proxy
from sagaflow import Participant, RunCompleted, RunStopped
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Event
from tests.site import A, B, Order, Shop, always, create_effects, raises, saga, until


class Paid(BaseModel):
    n: int


class Thanked(BaseModel):
    n: int


class Doomed:
    """Give it to `site.run` as `prepare`. It counts redeliveries, and never gets as far as publishing `withheld`."""

    def __init__(self, withheld=None):
        self.withheld, self.is_stuck, self.redeliveries = withheld, asyncio.Event(), 0

    def __call__(self, environment):
        publish, consume = environment.transport.publish, environment.transport.consume

        async def withholding(route, body, *headers):
            if self.withheld and self.withheld in body:
                self.is_stuck.set()
                await asyncio.Event().wait()
            await publish(route, body, *headers)

        def counting(routes, receive, **options):
            def count(delivery):
                self.redeliveries += delivery.redelivered
                receive(delivery)

            return consume(routes, count, **options)

        environment.transport.publish, environment.transport.consume = withholding, counting


def listener(*kinds, name="listener"):
    participant, heard = Participant(name), []
    for kind in kinds:

        @participant.on(kind)
        async def note(event, ctx):
            heard.append(event)

    return participant, heard


async def publish_paid(site, n):
    event = Event(name="Paid", id=f"paid-{n}", at=2e9, correlation_id="a payment", data={"n": n})
    await site.publish(site.topology.events("Paid"), wire.encode(event))


async def drop_channel(proxy, doomed, probe):
    """Cut the worker's connections, and wait until it has taken the redelivery and a later message."""
    proxy.cut()
    await until(lambda: doomed.redeliveries)
    await probe()


@pytest.mark.parametrize(
    ("transactional", "dies"), [(True, "in the handler"), (True, "before the publish"), (False, "before the publish")]
)
async def test_event_whose_redelivery_met_its_running_handler_survives_the_worker(site, transactional, dies):
    mailer, calls, gate = Participant("mailer", setup=create_effects), [], asyncio.Event()
    audit, thanked = listener(Thanked)

    @mailer.on(Paid, transactional=transactional)
    async def thank(event, ctx):
        calls.append(event.n)
        if event.n == 1:
            await gate.wait()
            ctx.emit(Thanked(n=event.n))

    async def probe():
        await publish_paid(site, 2)
        await until(lambda: 2 in calls)

    await site.run(audit)
    async with Proxy(site.settings.broker_url) as proxy:
        doomed, settings = Doomed(b"Thanked"), site.settings.model_copy(update={"broker_url": proxy.url})
        worker = await site.run(mailer, settings=settings, prepare=doomed)
        await publish_paid(site, 1)
        await until(lambda: calls)
        await drop_channel(proxy, doomed, probe)
        if dies == "before the publish":
            gate.set()
            await doomed.is_stuck.wait()
        await worker.kill()
    gate.set()
    await site.run(mailer)
    assert await until(lambda: thanked) == [Thanked(n=1)]
    assert calls.count(1) == (2 if dies == "in the handler" else 1)


@pytest.mark.parametrize("dies", ["in the handler", "before the publish"])
async def test_hop_whose_redelivery_met_its_running_handler_survives_the_worker_with_no_orchestrator(site, dies):
    shop, order, gate = Shop(transactional=True), saga(steps=[A, B], mode="choreographed"), asyncio.Event()

    async def hold_the_first(cmd, ctx):
        if ctx.run_id == "first":
            await gate.wait()

    shop.on["a"] = hold_the_first
    async with Proxy(site.settings.broker_url) as proxy:
        doomed, settings = Doomed(), site.settings.model_copy(update={"broker_url": proxy.url})
        worker = await site.work(order, shop, settings=settings, prepare=doomed)
        await site.client.start(order, Order(), id="first")
        await site.finish(order)  # By now the first start has been dealt with.
        await until(lambda: shop.calls.count("a") == 2)
        await all_acked(site, site.topology.starts(order.name), worker)
        await drop_channel(proxy, doomed, lambda: site.finish(order))
        if dies == "before the publish":
            doomed.withheld = b'"id":"first"'
            gate.set()
            await doomed.is_stuck.wait()
        await worker.kill()
    gate.set()
    await site.work(order, shop)
    await until(lambda: ("first", "b") in shop.done)
    assert (await site.effects("first")).count("a") == 1


async def all_acked(site, route, worker):
    """Send the worker's gathered acks now, so that cutting its connection redelivers only unfinished work."""
    for consumer in worker.environment.transport._consumers:
        await consumer._acks.flush()
    await worker.environment.transport.depth(route.queue)  # This goes by the same connection, behind the acks.


async def test_events_of_a_dead_orchestrator_are_published_though_the_run_has_moved_on(site):
    shop, order, doomed = Shop(), saga(steps=[A], on_failure="stop"), Doomed(b"RunStopped")
    pager, heard = listener(RunStopped, RunCompleted)
    shop.on["a"] = always()
    await site.run(shop, pager)
    orchestrator = await site.run(order, prepare=doomed)
    handle = await site.client.start(order, Order())
    await doomed.is_stuck.wait()
    await orchestrator.kill()
    await (await (await site.channel()).get_queue(site.topology.markers(order.name).queue)).purge()

    shop.on["a"] = raises()
    await site.run(order)
    await handle.act("retry", stop=1)
    await until(lambda: len(heard) == 2)
    assert {type(event) for event in heard} == {RunStopped, RunCompleted}

    async def outbox_is_empty():
        return not await site.sql("SELECT 1 FROM sagaflow.outbox")

    await until(outbox_is_empty)
