"""A queue that refuses messages holds up only the runs that need it."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg

from sagaflow import Participant, RunCompleted, TryAgain, Unavailable
from sagaflow.core.engine.timers import LATE
from sagaflow.core.protocol import wire
from sagaflow.transport import publisher
from tests.site import A, B, Order, Shop, blank, saga, until


@asynccontextmanager
async def refusing(site, route):
    """Make the broker refuse the route's messages, as it does for a full queue, by binding one with no room."""
    channel = await site.channel()
    full = await channel.declare_queue(exclusive=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    await full.bind(route.exchange, route.key)
    yield
    await full.unbind(route.exchange, route.key)


class Hanging:
    """Give it to `site.run` as `prepare`. Publishes by that key are not sent or confirmed, as with no queue leader."""

    def __init__(self, key):
        self.key, self.over, self.tries = key, asyncio.Event(), 0

    def __call__(self, environment):
        publish = environment.transport.publish

        async def hanging(route, *rest):
            if route.key == self.key:
                self.tries += 1
                await self.over.wait()
            await publish(route, *rest)

        environment.transport.publish = hanging


async def test_timers_of_other_runs_fire_while_a_command_queue_refuses(site):
    stuck = blank("stuck", deadline=0.6).step(A, when=lambda run: run.input.n).sleep(1)
    napping = blank("napping").sleep(1)
    await site.run(stuck, napping)
    async with refusing(site, site.topology.commands(A.contract, False)):
        await site.client.start(stuck, Order(n=1))
        runs = await asyncio.gather(site.finish(napping), site.finish(stuck, Order(n=0)))
    assert [run.status for run in runs] == ["completed", "completed"]


async def test_run_whose_command_is_not_confirmed_misses_no_deadline_and_can_be_asked_about(site):
    # The nap outlasts the first resend timer by more than `LATE`, so every run sees the wait as an outage.
    stuck, napping, hanging = saga("stuck", [A], deadline=1), blank("napping").sleep(LATE + 0.5), Hanging("do.a")
    await site.run(shop := Shop())
    await site.run(stuck, napping, prepare=hanging)
    # More starts than the prefetch, each in a message of its own.
    handles = [await site.client.start(stuck, Order()) for _ in range(40)]
    assert (await site.finish(napping)).status == "completed"
    assert ({(await handle.status()).status for handle in handles}, hanging.tries) == ({"running"}, 1)
    hanging.over.set()
    assert ({(await handle.wait(20)).status for handle in handles}, len(shop.calls)) == ({"completed"}, 40)


async def test_worker_goes_on_for_other_sagas_while_one_sagas_replies_are_not_confirmed(site, no_resends):
    shop, stuck, other, hanging = Shop(), saga("stuck", [A]), saga("other", [A]), Hanging("stuck")
    await site.run(stuck, other)
    await site.run(shop, concurrency=2, prepare=hanging)
    handles = [await site.client.start(stuck, Order()) for _ in range(6)]
    assert (await site.finish(other)).status == "completed"
    hanging.over.set()
    assert ({(await handle.wait(20)).status for handle in handles}, len(shop.calls)) == ({"completed"}, 7)


async def test_runs_go_on_while_their_events_are_not_confirmed_and_the_events_follow(site):
    order, hanging, heard = saga(steps=[A]), Hanging("RunCompleted"), set()
    await site.run(Shop(), pager_for(heard))
    await site.run(order, prepare=hanging)
    ids = {(await site.finish(order)).id for _ in range(140)}  # More than the prefetch of replies.
    assert not heard
    hanging.over.set()
    await until(lambda: heard == ids)


async def test_relay_publishes_other_sagas_starts_while_one_sagas_queue_refuses(site):
    stuck, other = saga("stuck", [B]), saga("other", [A])
    await site.run(stuck, other, Shop())
    connection = await asyncpg.connect(site.settings.database_url)
    site.stack.push_async_callback(connection.close)
    async with refusing(site, site.topology.requests("stuck")):
        for definition in (stuck, other, other):
            async with connection.transaction():
                handle = await site.client.start(definition, Order(), tx=connection)
            if definition is other:
                await site.record_of(handle)
        assert "stuck" in [saga for (saga,) in await site.sql("SELECT saga FROM sagaflow.outbox")]


def pager_for(heard):
    pager = Participant("pager")

    @pager.on(RunCompleted)
    async def note(event, ctx):
        heard.add(event.run_id)

    return pager


async def test_event_reaches_the_other_subscribers_while_one_subscribers_queue_refuses(site):
    order, heard = blank().step(A, when=lambda run: False), set()
    await site.run(order, pager_for(heard))
    async with refusing(site, site.topology.events("RunCompleted")):
        handles = await site.client.start_many(order, [Order()] * 3 * wire.PACK_SIZE)
        await until(lambda: heard == {handle.id for handle in handles})


async def test_confirm_that_comes_late_still_ends_what_was_owed(site, monkeypatch):
    monkeypatch.setattr(publisher, "CONFIRM_PATIENCE", 0.01)
    order = saga(steps=[A])

    def slow_confirms(environment):
        publish = environment.transport.publish

        async def slow(*arguments):
            await publish(*arguments)
            await asyncio.sleep(0.1)

        environment.transport.publish = slow

    async def nothing_is_owed():
        return not await site.sql("SELECT 1 FROM sagaflow.outbox UNION SELECT 1 FROM sagaflow.inbox WHERE wake_at > 0")

    await site.run(order, Shop(), prepare=slow_confirms)
    assert (await site.finish(order)).status == "completed"
    await until(nothing_is_owed)


async def test_notice_of_a_retry_that_is_refused_once_still_extends_the_deadline(site):
    shop, order, refused = Shop(), saga(steps=[A], deadline=4), []

    async def busy_at_first(cmd, ctx):
        if ctx.attempt == 1:
            await asyncio.sleep(1.8)  # The only resend has come by now.
            raise TryAgain(after=3)

    def refuse_once(environment):
        publish = environment.transport.publish

        async def refusing_once(route, body):
            if b"retrying" in body and not refused:
                refused.append(body)
                raise Unavailable("The queue has no leader.")
            await publish(route, body)

        environment.transport.publish = refusing_once

    shop.on["a"] = busy_at_first
    await site.run(order)
    await site.run(shop, prepare=refuse_once)
    assert ((await site.finish(order)).status, len(refused)) == ("completed", 1)
