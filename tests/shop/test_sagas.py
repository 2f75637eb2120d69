import asyncio
from collections import Counter

import pytest

from sagaflow import Reason, Status
from tests.site import until
from workers import inventory, shipping
from workers.contracts import charge, open_account, ship
from workers.gateway import CLOSED_BANK, DECLINED_CARD, SILENT_BANK
from workers.orders import place_order, place_order_choreographed, provision_merchant


async def test_order_takes_stock_and_money_then_ships_and_mails(shop):
    run = await shop.order()
    assert (run.status, run[charge].cents) == (Status.COMPLETED, 1700)
    assert await shop.available("mug") == 998
    assert shop.ledger() == [("charge", 1700)]
    assert await shop.db.fetchval("SELECT tracking FROM parcels") == run[ship].tracking
    assert run[ship].tracking in await shop.db.fetchval("SELECT body FROM mail")
    assert await shop.audit(run) == []


@pytest.mark.parametrize(
    ("changes", "step", "code", "ledger"),
    [
        ({"sku": "teapot"}, "inventory.reserve", "out_of_stock", []),
        ({"sku": "anvil"}, "inventory.reserve", "unknown_sku", []),
        ({"card": DECLINED_CARD}, "payments.charge", "declined", []),
        ({"country": "AQ"}, "shipping.ship", "no_carrier", [("charge", 1700), ("refund", 1700)]),
    ],
)
async def test_failed_order_leaves_nothing_behind(shop, changes, step, code, ledger):
    run = await shop.order(**changes)
    assert (run.status, run.failure.step, run.failure.code) == (Status.COMPENSATED, step, code)
    assert shop.ledger() == ledger
    assert await shop.available("mug") == 1000
    assert await shop.count("reservations", "parcels", "mail") == [0, 0, 0]
    assert await shop.audit(run) == []


@pytest.mark.parametrize("sagas", [[place_order], [place_order_choreographed]], ids=["orchestrated", "choreographed"])
async def test_competing_orders_do_not_oversell(shop, sagas):
    runs = await asyncio.gather(*(shop.order(sagas[0], quantity=300) for _ in range(10)))
    assert Counter(run.status for run in runs) == {Status.COMPLETED: 3, Status.COMPENSATED: 7}
    assert await shop.available("mug") == 100
    assert await shop.audit(*runs) == []


async def test_restarting_a_service_does_not_restock(shop):
    await shop.order()
    await inventory.create_tables(shop.db)
    await shipping.create_tables(shop.db)
    assert await shop.available("mug") == 998
    assert await shop.count("parcels") == [1]


async def test_merchant_stops_at_a_failure_and_resumes_with_the_same_account(shop):
    stopped = await shop.provision(country="NZ")
    assert (stopped.status, stopped.reason, stopped.failure.code) == (Status.STOPPED, Reason.FAILED, "no_carrier")
    assert await shop.audit(stopped) == []

    await shop.db.execute("INSERT INTO carriers VALUES ('NZ', 'Kea Couriers')")
    run = await shop.act("retry", stopped)
    assert (run.status, run[open_account]) == (Status.COMPLETED, stopped[open_account])
    assert shop.ledger() == [("account", 0)]
    assert "Kea Couriers" in await shop.db.fetchval("SELECT body FROM mail")
    assert await shop.audit(run) == []


async def test_merchant_with_a_closed_bank_account_gets_nothing(shop):
    run = await shop.provision(bank=CLOSED_BANK)
    assert (run.status, run.failure.code) == (Status.STOPPED, "declined")
    assert shop.ledger() == []
    assert await shop.count("pickups", "mail") == [0, 0]


async def test_cancelled_merchant_keeps_the_account(shop):
    run = await shop.act("cancel", await shop.provision(country="NZ"))
    assert run.status is Status.COMPENSATED
    assert shop.ledger() == [("account", 0)]
    assert await shop.audit(run) == []


async def test_silent_gateway_stops_the_run_and_settling_finds_the_account(shop):
    stopped = await shop.provision(bank=SILENT_BANK)
    assert (stopped.status, stopped.reason) == (Status.STOPPED, Reason.DEADLINE)
    assert await shop.audit(stopped) == []

    await shop.act("settle", stopped)

    async def settled():
        run = await shop.client.handle(provision_merchant, stopped.id).status()
        return run.get(open_account) and run

    run = await shop.act("retry", await until(settled))
    assert run.status is Status.COMPLETED
    assert [entry.key for entry in shop.gateway.statement()] == [run[open_account].id]
