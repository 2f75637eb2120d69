"""A deadline measures a participant's silence, and not the length of its queue."""

import asyncio
from collections import Counter

from tests.site import A, Order, Shop, saga

DEADLINE = 1.5


async def start_many(site, definition, count):
    return await asyncio.gather(*(site.client.start(definition, Order()) for _ in range(count)))


async def endings(handles):
    return Counter([(await handle.wait(60)).status.value for handle in handles])


async def test_backlog_of_another_saga_stops_no_run_but_a_hung_handler_stops_its_own(site):
    """The second saga has an orchestrator of its own, which sees none of the replies to the backlog."""
    shop, first, second = Shop(), saga("first", [A], deadline=DEADLINE), saga("second", [A], deadline=DEADLINE)
    shop.on["a"] = lambda cmd, ctx: asyncio.sleep(60 if cmd.text == "hangs" else 0.1)
    await asyncio.gather(site.run(first), site.run(second), site.run(shop, concurrency=2))
    hung = await site.client.start(first, Order(text="hangs"))
    handles = [*await start_many(site, first, 30), await site.client.start(second, Order())]
    assert (await hung.wait(20)).reason == "deadline"
    assert len(shop.done) < 30
    assert await endings(handles) == {"completed": 31}
