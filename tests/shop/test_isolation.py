"""Each anomaly, first as it happens and then with its countermeasure. A silent step holds a run in mid-course."""

import asyncio

import pytest

from sagaflow import App, Saga, Status
from sagaflow.testing import Harness
from tests.shop.conftest import LAST_ITEM, ORDER, books_balance
from workers.contracts import (
    Credit,
    SaleId,
    TopUp,
    approve_sale,
    cancel_sale,
    charge,
    complete_deposit,
    open_deposit,
    open_sale,
)
from workers.gateway import DECLINED_CARD
from workers.orders import place_order, place_scarce_order
from workers.self_service import cancel_order, payment, place_cancellable_order, spend_credit, top_up
from workers.shop import app

pytestmark = pytest.mark.usefixtures("fresh_gateway")

CREDIT = Credit(email="a@example.com", cents=500)
TOP_UP = TopUp(credit=CREDIT, card="card_ok")


def deposit(saga):
    return saga.step(open_deposit, lambda run: run.input.credit).step(complete_deposit, lambda run: run[open_deposit])


deposit_first = deposit(Saga("deposit_first", TopUp)).pivot(charge, payment)
charge_first = deposit(Saga("charge_first", TopUp).pivot(charge, payment))


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue("database_url") if request.param == "postgres" else None


@pytest.fixture
async def h(fresh_gateway, database):
    both = App(sagas=[*app.all_sagas(), deposit_first, charge_first], participants=app.participants.values())
    async with Harness(both, database_url=database) as harness:
        yield harness


async def overlap(h, step, first, second):
    """Hold the first run at a step while the second goes as far as it can. Return both once they have ended."""
    h.stub(step, "silent")
    handles = [await h.start(*first, id="first"), await h.start(*second, id="second")]
    await h.advance(1)
    h.unstub(step)
    return [await handle.wait() for handle in handles]


def endings(runs):
    return [run.failure.code if run.failure else run.status for run in runs]


async def race_for_the_last_item(h, saga):
    doomed = LAST_ITEM.model_copy(update={"card": DECLINED_CARD})
    runs = await overlap(h, charge, (saga, doomed), (saga, LAST_ITEM))
    await books_balance(h, runs)
    return endings(runs), await h.db.fetchval("SELECT available FROM stock WHERE sku = $1", LAST_ITEM.sku)


async def test_without_a_lock_a_buyer_is_turned_away_from_an_item_that_stays_unsold(h):
    assert await race_for_the_last_item(h, place_order) == (["declined", "out_of_stock"], 1)


async def test_with_a_lock_the_second_buyer_waits_and_gets_the_item(h):
    assert await race_for_the_last_item(h, place_scarce_order) == (["declined", "completed"], 0)


async def spend_during_top_up(h, saga, card):
    runs = await overlap(h, charge, (saga, TOP_UP.model_copy(update={"card": card})), (spend_credit, CREDIT))
    balance = await h.db.fetchval(
        "SELECT (SELECT coalesce(sum(cents), 0) FROM deposits) - (SELECT coalesce(sum(spent), 0) FROM wallets)"
    )
    return endings(runs), balance


async def test_deposit_that_is_spendable_before_the_pivot_is_spent_and_then_undone(h):
    assert await spend_during_top_up(h, deposit_first, DECLINED_CARD) == (["declined", "completed"], -500)


@pytest.mark.parametrize("saga", [charge_first, top_up], ids=["step order", "pending"])
async def test_deposit_that_is_undone_is_never_spent(h, saga):
    assert await spend_during_top_up(h, saga, DECLINED_CARD) == (["declined", "no_credit"], 0)


async def test_step_order_alone_refuses_a_spender_whose_money_is_on_its_way(h):
    assert await spend_during_top_up(h, charge_first, "card_ok") == (["completed", "no_credit"], 500)


async def test_pending_deposit_makes_that_spender_wait(h):
    assert await spend_during_top_up(h, top_up, "card_ok") == (["completed", "completed"], 0)


async def cancel_during_order(h, held_at=charge):
    runs = await overlap(h, held_at, (place_cancellable_order, ORDER), (cancel_order, SaleId(id="first")))
    await books_balance(h, runs)
    return endings(runs), await h.db.fetchval("SELECT status FROM sales"), "shipping.ship" in h.ran


async def test_without_versions_a_running_order_overwrites_its_cancellation_and_ships(h):
    async def approve_blindly(sale, ctx):
        await ctx.tx.execute("UPDATE sales SET status = 'APPROVED' WHERE id = $1", sale.id)

    h.stub(approve_sale, approve_blindly)
    assert await cancel_during_order(h) == (["completed", "completed"], "APPROVED", True)


async def test_with_versions_the_order_sees_its_cancellation_and_rolls_back(h):
    assert await cancel_during_order(h) == (["cancelled", "completed"], "CANCELLED", False)


async def test_cancellation_that_overtakes_its_order_waits_for_it(h):
    h.stub(charge, "silent")
    h.stub(open_sale, "silent")
    await h.start(place_cancellable_order, ORDER, id="order")
    cancelling = await h.start(cancel_order, SaleId(id="order"))
    assert (await cancelling.status()).status is Status.RUNNING
    h.unstub(open_sale)
    assert (await cancelling.wait()).status is Status.COMPLETED


async def test_cancellation_that_read_before_the_approval_does_not_overwrite_it(h):
    h.stub(cancel_sale, "silent")
    h.stub(charge, "silent")
    ordering = await h.start(place_cancellable_order, ORDER, id="order")
    cancelling = await h.start(cancel_order, SaleId(id="order"))
    h.unstub(charge)
    order = await ordering.wait()
    h.unstub(cancel_sale)
    assert endings([order, await cancelling.wait()]) == ["completed", "too_late"]
    assert await h.db.fetchval("SELECT status FROM sales") == "APPROVED"


@pytest.mark.parametrize("sagas", [[top_up, spend_credit]])
async def test_spenders_at_the_same_moment_do_not_overdraw(shop):
    await shop.finish(top_up, TOP_UP)
    runs = await asyncio.gather(*(shop.finish(spend_credit, CREDIT) for _ in range(8)))
    assert sorted(endings(runs)) == ["completed", *["no_credit"] * 7]
