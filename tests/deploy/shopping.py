"""Orders for the example shop, checked against the services' own records."""

import asyncio

import asyncpg

from sagaflow import Client
from workers.audit import audit
from workers.contracts import Order
from workers.gateway import DECLINED_CARD, open_gateway

ORDER = Order(email="a@example.com", sku="mug", card="card_ok", address="1 High St", country="GB")
ENDINGS = [
    (ORDER, "completed"),
    (ORDER.model_copy(update={"card": DECLINED_CARD}), "compensated"),
    (ORDER.model_copy(update={"country": "AQ"}), "compensated"),  # No carrier goes there, so it is refunded.
]


async def place_orders(broker_url, namespace, sagas, rounds):
    """Start each kind of order that many times for each saga, all at once, and see that each ends as it should."""
    orders = [(saga, order, ending) for saga in sagas for order, ending in ENDINGS] * rounds
    async with Client(broker_url, namespace=namespace) as client:
        handles = await asyncio.gather(*(client.start(saga, order) for saga, order, _ in orders))
        runs = await asyncio.gather(*(handle.wait(60) for handle in handles))
    assert [run.status for run in runs] == [ending for *_, ending in orders]
    return runs


async def discrepancies(database_url, ledger, runs):
    connection = await asyncpg.connect(database_url)
    try:
        with open_gateway(ledger) as gateway:
            return await audit(connection, gateway, runs)
    finally:
        await connection.close()
