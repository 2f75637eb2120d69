from contextlib import AsyncExitStack

import asyncpg
import pytest

from sagaflow import App
from sagaflow.process.backends import connect
from sagaflow.serving import serve
from tests.site import Site
from workers.audit import audit
from workers.contracts import Merchant, Order
from workers.gateway import PATH_VARIABLE, open_gateway
from workers.orders import place_order, place_order_choreographed, provision_merchant
from workers.shop import app

ORDER = Order(email="a@example.com", sku="mug", quantity=2, card="card_ok", address="1 High St", country="GB")
LAST_ITEM = ORDER.model_copy(update={"sku": "samovar", "quantity": 1})
MERCHANT = Merchant(name="Pots", email="pots@example.com", bank="bank_ok", address="2 Kiln Rd", country="GB")


def part_of_shop(*sagas):
    """These sagas and their participants. Each queue and table that is left out saves a test time."""
    names = {stage.source.participant for saga in sagas for stage in saga.stages.values()}
    return App(sagas=sagas, participants=[each for name, each in app.participants.items() if name in names])


class Shop:
    """The example shop, running in the test's event loop."""

    def __init__(self, client, db, gateway):
        self.client = client
        self.db = db
        self.gateway = gateway

    async def order(self, saga=place_order, **changes):
        return await self.finish(saga, ORDER.model_copy(update=changes))

    async def provision(self, **changes):
        return await self.finish(provision_merchant, MERCHANT.model_copy(update=changes))

    async def finish(self, saga, input):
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


async def books_balance(world, runs):
    problems = await audit(world.db, world.state("payments"), runs)
    assert not problems, "; ".join(problems)


@pytest.fixture(params=[place_order, place_order_choreographed], ids=["orchestrated", "choreographed"])
def saga(request):
    return request.param


@pytest.fixture
def fresh_gateway(monkeypatch):
    """Each harness, and each schedule, gets an empty ledger."""
    monkeypatch.setenv(PATH_VARIABLE, ":memory:")


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    """Its ledger is the one that the payments service opens."""
    monkeypatch.setenv(PATH_VARIABLE, str(tmp_path / "gateway.db"))
    with open_gateway() as opened:
        yield opened


@pytest.fixture
def sagas():
    """What `shop` runs. A test that needs others parametrises this."""
    return [place_order, provision_merchant]


@pytest.fixture
async def shop(sagas, broker_url, database_url, namespace, gateway):
    async with AsyncExitStack() as stack:
        site = await Site(stack, broker_url, database_url, namespace).open()
        await stack.enter_async_context(serve(part_of_shop(*sagas), connect(site.settings), grace=0))
        db = await asyncpg.connect(database_url)
        stack.push_async_callback(db.close)
        yield Shop(site.client, db, gateway)
