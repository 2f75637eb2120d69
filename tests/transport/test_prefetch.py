"""A consumer holds a bounded number of bytes, however large the messages are."""

import pytest

from tests.site import until
from tests.store.test_contracts import opened

pytestmark = pytest.mark.embedded_too

MB = 1 << 20


async def consume_all(site, sizes, **limits):
    """Ack the oldest delivery whenever the broker has sent all that it will. Return what was held at each ack."""
    transport, route, held, history, seen = (await opened(site)).transport, site.topology.requests("order"), [], [], []
    for number, size in enumerate(sizes):
        await transport.publish(route, f"{number} ".encode().ljust(size))
    await transport.consume([route], held.append, **limits)
    while len(seen) < len(sizes):
        await until(lambda: held)
        await transport.depth(route.queue)  # A round trip, which gives further deliveries time to arrive.
        history.append([len(delivery.body) for delivery in held])
        seen.append(int(held[0].body.split()[0]))
        await held.pop(0).ack()
    assert sorted(seen) == list(range(len(sizes)))
    return history


async def test_few_large_messages_are_held_at_once(site):
    history = await consume_all(site, [MB] * 24, prefetch=128, prefetch_bytes=4 * MB)
    assert max(map(sum, history)) <= 5 * MB


async def test_many_small_messages_are_held_at_once(site):
    history = await consume_all(site, [100] * 60, prefetch=32, prefetch_bytes=4 * MB)
    assert max(map(len, history)) >= 32


async def test_fewer_are_held_once_the_messages_have_become_large(site):
    history = await consume_all(site, [100] * 4 + [MB // 2] * 80, prefetch=32, prefetch_bytes=2 * MB)
    assert max(map(sum, history[-30:])) <= 5 * MB
