"""Run `pytest` in the example's folder. These need no broker."""

import pytest
from asgiref.sync import sync_to_async

from sagaflow.testing import Harness, explore
from shop import sagas
from shop.models import Order, Reservation, Shipment

pytestmark = pytest.mark.django_db(transaction=True)  # Handlers run on other threads, so rows must be committed.


@pytest.fixture
async def h():
    async with Harness(sagas.app) as harness:
        with harness.serving(sagas.client):
            yield harness


async def place(client, quantity):
    answer = await sync_to_async(client.post)("/", {"item": "tea", "quantity": quantity}, follow=True)
    return answer.content.decode()


async def test_order_is_shipped(client, h):
    assert "2 of tea: completed" in await place(client, 2)
    assert (h.trace, await Shipment.objects.acount()) == (["shop.reserve", "shop.ship"], 1)


async def test_order_that_is_too_large_is_rolled_back(client, h):
    assert "A parcel holds at most 10" in await place(client, 11)
    assert await Reservation.objects.acount() == 0


async def test_status_page_shows_progress(client, h):
    h.stub(sagas.ship, "silent")
    page = await place(client, 1)
    assert "shop.reserve: done" in page and "shop.ship: sent" in page and "refresh" in page


async def test_no_crash_ships_an_order_twice():
    order = await Order.objects.acreate(item="tea", quantity=1)

    async def setup(world):
        await Reservation.objects.all().adelete()
        await Shipment.objects.all().adelete()

    async def invariant(world, runs):
        assert await Shipment.objects.acount() == world.ran.count("shop.ship")

    found = await explore(sagas.app, sagas.Placed(order_id=order.pk), setup=setup, invariant=invariant, faults=1)
    assert found.complete
