"""The shop as its owner would test it: single stories on a `Harness`, and all of them with `explore`."""

from datetime import timedelta

import pytest

from sagaflow import Reason, Status
from sagaflow.testing import Harness, Violation, explore
from tests.shop.conftest import LAST_ITEM, MERCHANT, ORDER, books_balance, part_of_shop
from workers import inventory
from workers.contracts import Reordered, SoldOut, charge, open_account, reserve, send_mail
from workers.gateway import DECLINED_CARD
from workers.orders import place_order, provision_merchant
from workers.shop import app

pytestmark = pytest.mark.usefixtures("fresh_gateway")

ORDERING = part_of_shop(place_order, provision_merchant)
UNSHIPPABLE = ORDER.model_copy(update={"country": "AQ"})


@pytest.fixture
async def h(fresh_gateway):
    async with Harness(app) as harness:
        yield harness


async def test_order_runs_every_step_in_order(h, saga):
    run = await (await h.start(saga, ORDER)).wait()
    assert (run.status, run[charge].cents) == (Status.COMPLETED, 1700)
    assert h.trace == ["inventory.reserve", "payments.charge", "shipping.ship", "notifications.send_mail"]
    await books_balance(h, [run])


@pytest.mark.parametrize(
    ("order", "undone"),
    [
        (ORDER.model_copy(update={"card": DECLINED_CARD}), ["inventory.reserve"]),
        (UNSHIPPABLE, ["payments.charge", "inventory.reserve"]),
    ],
    ids=["declined", "no carrier"],
)
async def test_failed_order_is_undone_in_reverse(h, saga, order, undone):
    run = await (await h.start(saga, order)).wait()
    assert (run.status, h.undone) == (Status.COMPENSATED, undone)
    await books_balance(h, [run])


async def test_order_keeps_its_stock_while_payments_is_down_and_is_never_charged_after_a_cancel(h):
    h.stub(charge, "silent")
    handle = await h.start(place_order, ORDER)
    await h.advance(timedelta(days=3))
    run = await handle.status()
    assert (run.status, run.reason, h.trace) == (Status.STOPPED, Reason.DEADLINE, ["inventory.reserve"])

    await h.cancel(handle)
    h.unstub(charge)
    run = await handle.wait()
    assert run.status is Status.COMPENSATED
    await books_balance(h, [run])


async def test_shipped_order_is_not_undone_when_its_mail_cannot_be_queued(h):
    h.stub(send_mail, ConnectionError("the relay is down"))
    handle = await h.start(place_order, ORDER)
    assert (await handle.wait()).status is Status.STOPPED
    assert (await h.cancel(handle)).cancel == "refused"

    h.unstub(send_mail)
    run = await h.retry(handle)
    assert (run.status, h.undone) == (Status.COMPLETED, [])
    await books_balance(h, [run])


async def test_merchant_resumes_with_the_same_account_once_there_is_a_carrier(h):
    handle = await h.start(provision_merchant, MERCHANT.model_copy(update={"country": "NZ"}))
    stopped = await handle.wait()
    assert stopped.failure.code == "no_carrier"

    await h.db.execute("INSERT INTO carriers VALUES ('NZ', 'Kea Couriers')")
    run = await h.retry(handle)
    assert (run.status, run[open_account]) == (Status.COMPLETED, stopped[open_account])
    await books_balance(h, [run])


async def test_books_balance_after_any_fault_when_the_shop_is_one_process():
    assert (await explore(ORDERING, ORDER, invariant=books_balance, faults=1, freezes=True, together=True)).complete


@pytest.mark.slow
async def test_books_balance_after_any_two_faults_in_an_order():
    assert (await explore(ORDERING, ORDER, invariant=books_balance, faults=2, freezes=True)).complete


async def test_books_balance_after_any_fault_in_a_refund(saga):
    assert (await explore(part_of_shop(saga), UNSHIPPABLE, invariant=books_balance, faults=1, freezes=True)).complete


async def test_books_balance_after_any_fault_in_provisioning():
    assert (await explore(ORDERING, MERCHANT, invariant=books_balance, faults=1, freezes=True)).complete


async def test_last_item_is_sold_at_most_once_after_any_fault():
    buyers = set()

    async def sold_at_most_once(world, runs):
        completed = [run.id for run in runs if run.status is Status.COMPLETED]
        assert len(completed) <= 1
        buyers.update(completed)
        await books_balance(world, runs)

    assert (await explore(ORDERING, LAST_ITEM, LAST_ITEM, invariant=sold_at_most_once, faults=1)).complete
    assert buyers == {"run-1", "run-2"}


async def test_selling_out_leads_to_one_reorder_after_any_fault(saga):
    reordered = set()

    async def reordered_once_if_sold_out(world, runs):
        sold_out = len(world.events(SoldOut))
        assert sold_out == world.ran.count("inventory.reserve")
        assert len(world.events(Reordered)) == await world.db.fetchval("SELECT count(*) FROM purchases") <= sold_out
        reordered.add(await world.db.fetchval("SELECT count(*) FROM incoming"))

    assert (await explore(app, (saga, LAST_ITEM), invariant=reordered_once_if_sold_out, faults=1)).complete
    assert reordered == {0, 1}


async def test_audit_catches_a_release_that_forgets_the_stock():
    def break_release(world):
        world.stub(reserve, inventory.reserve_stock, compensation=lambda *_: None)

    with pytest.raises(Violation, match="reservations: .* is compensated") as found:
        await explore(ORDERING, ORDER, setup=break_release, invariant=books_balance, faults=1)
    assert len(found.value.faults) == 1
