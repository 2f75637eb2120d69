"""The audit passes in the other tests. These show that it can fail."""

import pytest

from workers.contracts import charge
from workers.gateway import DECLINED_CARD

TAMPERING = [
    ("UPDATE stock SET available = available + 1 WHERE sku = 'mug'", ["stock"]),
    ("DELETE FROM reservations", ["reservations", "stock"]),
    ("INSERT INTO reservations VALUES ('x', '{declined}', 'mug', 2)", ["reservations", "stock"]),
    ("DELETE FROM parcels", ["parcels"]),
    ("UPDATE parcels SET address = 'elsewhere'", ["parcels"]),
    ("UPDATE parcels SET run_id = '{declined}'", ["parcels", "parcels"]),
    ("DELETE FROM pickups", ["pickups"]),
    ("DELETE FROM mail", ["mail", "mail"]),
    ("INSERT INTO mail SELECT 'x', run_id, recipient, subject, body FROM mail LIMIT 1", ["mail"]),
    ("INSERT INTO mail VALUES ('x', 'no-such-run', 'a@example.com', 'Hello', '')", ["mail"]),
]


@pytest.fixture
async def runs(shop):
    finished = [await shop.order(), await shop.order(card=DECLINED_CARD), await shop.provision()]
    assert await shop.audit(*finished) == []
    return finished


async def books_at_fault(shop, runs):
    return [problem.partition(":")[0] for problem in await shop.audit(*runs)]


async def test_tampering_with_any_table_is_found(shop, runs):
    for statement, books in TAMPERING:
        await shop.db.execute("BEGIN")
        await shop.db.execute(statement.format(declined=runs[1].id))
        assert await books_at_fault(shop, runs) == books, statement
        await shop.db.execute("ROLLBACK")


async def test_second_charge_and_second_account_are_found(shop, runs):
    shop.gateway.charge("card_ok", 1700, reference=runs[0].id, key="again")
    shop.gateway.open_account("bank_ok", reference=runs[2].id, key="another")
    assert await books_at_fault(shop, runs) == ["money", "accounts"]


async def test_refund_of_a_completed_order_and_charge_for_a_compensated_one_are_found(shop, runs):
    completed, declined, _ = runs
    shop.gateway.refund(completed[charge].id, key="refund")
    shop.gateway.charge("card_ok", 1700, reference=declined.id, key="late")
    assert await shop.audit(*runs) == [
        f'money: run "{completed.id}" is completed, so expected [(1700,)], but found nothing',
        f'money: run "{declined.id}" is compensated, so expected nothing, but found [(1700,)]',
    ]
