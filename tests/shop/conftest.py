from contextlib import AsyncExitStack

import asyncpg
import pytest

from sagaflow.runtime.backends import connect
from sagaflow.runtime.process import serve
from tests.runtime.support import Site
from workers.audit import audit
from workers.contracts import Merchant, Order
from workers.gateway import PATH_VARIABLE, open_gateway
from workers.orders import place_order, provision_merchant
from workers.shop import app

ORDER = Order(email="a@example.com", sku="mug", quantity=2, card="card_ok", address="1 High St", country="GB")
MERCHANT = Merchant(name="Pots", email="pots@example.com", bank="bank_ok", address="2 Kiln Rd", country="GB")


class Shop:
    """The example shop, running in the test's event loop."""

    def __init__(self, client, db, gateway):
        self.client = client
        self.db = db
        self.gateway = gateway

    async def order(self, **changes):
        return await self._finish(place_order, ORDER.model_copy(update=changes))

    async def provision(self, **changes):
        return await self._finish(provision_merchant, MERCHANT.model_copy(update=changes))

    async def _finish(self, saga, input):
        return await (await self.client.start(saga, input)).wait(30)

    async def act(self, verb, merchant_run):
        handle = self.client.handle(provision_merchant, merchant_run.id)
        await handle.act(verb, stop=merchant_run.stops)
        return await handle.wait(30)

    async def available(self, sku):
        return await self.db.fetchval("SELECT available FROM stock WHERE sku = $1", sku)

    async def count(self, *tables):
        return [await self.db.fetchval(f"SELECT count(*) FROM {table}") for table in tables]

    def ledger(self):
        return [(entry.kind, entry.cents) for entry in self.gateway.statement()]

    async def audit(self, *runs):
        return await audit(self.db, self.gateway, runs)


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    """Its ledger is the one that the payments service opens."""
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path / "gateway.db"))
    with open_gateway() as opened:
        yield opened


@pytest.fixture
async def shop(broker_url, database_url, namespace, gateway):
    async with AsyncExitStack() as stack:
        site = await Site(stack, broker_url, database_url, namespace).open()
        await stack.enter_async_context(serve(app, connect(site.settings), grace=0))
        db = await asyncpg.connect(database_url)
        stack.push_async_callback(db.close)
        yield Shop(site.client, db, gateway)
