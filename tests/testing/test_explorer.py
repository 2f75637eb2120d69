"""The explorer finds each planted bug with the fewest faults, and passes the corrected app."""

from contextlib import contextmanager

import pytest
from pydantic import BaseModel

from sagaflow import App, Failed, InvalidInput, Participant, Saga, SagaflowError, Step
from sagaflow.testing import Violation, explore


class Order(BaseModel):
    qty: int = 2


reserve = Step("shop.reserve", Order)
charge = Step("shop.charge", Order)
ship = Step("shop.ship", Order, irreversible="it has left")
mail = Step("shop.mail", Order, irreversible="it has been sent")
place = Saga("place", Order).step(reserve).step(charge).pivot(ship)


class Outside:
    def __init__(self):
        self.balance = 0
        self.keys = set()
        self.parcels = []
        self.voided = set()

    def move(self, amount, key):
        if key in self.voided:
            raise Failed("voided", certain=True)
        if key is None or key not in self.keys:
            self.balance += amount
        self.keys.add(key)


def shop_with(bug=None):
    @contextmanager
    def lifespan():
        yield Outside()

    async def tables(tx):
        await tx.execute("CREATE TABLE IF NOT EXISTS stock (n integer)")

    shop = Participant("shop", lifespan=lifespan, setup=tables)

    @shop.action(reserve, transactional=True)
    async def take(cmd, ctx):
        await ctx.tx.execute("UPDATE stock SET n = n - $1", cmd.qty)

    @shop.compensation(reserve, transactional=True)
    async def put_back(cmd, result, ctx):
        await ctx.tx.execute("UPDATE stock SET n = n + $1", 1 if bug == "wrong quantity" else cmd.qty)

    @shop.action(charge)
    async def pay(cmd, ctx):
        ctx.state.move(10, None if bug == "charge ignores its key" else ctx.idempotency_key)

    @shop.compensation(charge)
    async def refund(cmd, result, ctx):
        ctx.state.move(-10, None if bug == "refund is not safe to repeat" else ctx.idempotency_key)

    @shop.reconcile(charge)
    async def find(cmd, ctx):
        if ctx.idempotency_key not in ctx.state.keys:
            if bug != "reconcile leaves the key usable":
                ctx.state.voided.add(ctx.idempotency_key)
            raise Failed("not charged")

    @shop.action(ship, transactional=bug == "outside effect in a transaction")
    async def send(cmd, ctx):
        if ctx.idempotency_key not in ctx.state.parcels:
            ctx.state.parcels.append(ctx.idempotency_key)

    @shop.action(mail, transactional=True)
    async def write(cmd, ctx):
        pass

    # No bug needs the step after the pivot, and the number of schedules grows with the square of the steps.
    return App(sagas=[place if bug else place.step(mail)], participants=[shop])


async def stock_up(world):
    await world.db.execute("DELETE FROM stock; INSERT INTO stock VALUES (10)")


async def books_balance(world, runs):
    sold, outside = sum(run.status == "completed" for run in runs), world.state("shop")
    assert await world.db.fetchval("SELECT n FROM stock") == 10 - 2 * sold, "stock is off"
    assert outside.balance == 10 * sold, "money is off"
    assert len(outside.parcels) == sold, "parcels are off"


async def check(app, *inputs, **options):
    return await explore(app, *(inputs or [Order()]), setup=stock_up, invariant=books_balance, **options)


@pytest.mark.parametrize(
    ("bug", "problem", "faults"),
    [
        ("charge ignores its key", "money is off", ["die-after-effect"]),
        ("wrong quantity", "stock is off", ["cancel"]),
        ("refund is not safe to repeat", "money is off", ["cancel", "die-after-effect"]),
        ("outside effect in a transaction", "parcels are off", ["die-after-effect", "cancel"]),
    ],
)
async def test_planted_bug_is_found_with_the_fewest_faults_and_can_be_replayed(bug, problem, faults):
    with pytest.raises(Violation, match=problem) as found:
        await check(shop_with(bug))
    assert found.value.faults == faults
    assert sum("FAULT" in line for line in found.value.story) == len(faults)
    assert f'replay="{found.value.replay}"' in str(found.value)
    with pytest.raises(Violation) as again:
        await check(shop_with(bug), replay=found.value.replay)
    assert (again.value.story, again.value.schedules) == (found.value.story, 1)


@pytest.mark.slow
async def test_corrected_app_passes_every_schedule_of_two_faults(capsys):
    result = await check(shop_with())
    assert result.complete and result.schedules > 1000
    assert f"{result.schedules:,} schedules of up to 2 faults; that is all of them" in capsys.readouterr().out


@pytest.mark.slow
async def test_frozen_worker_exposes_a_reconcile_that_takes_not_found_for_failure():
    with pytest.raises(Violation, match="compensated, but shop.charge took effect|took effect after") as found:
        await check(shop_with("reconcile leaves the key usable"), freezes=True)
    assert found.value.faults[0] == "freeze"
    assert (await check(shop_with(), freezes=True, replay=found.value.replay)).schedules == 1


def counter_app(*, checked):
    """Each run reads a count in one step and writes it back, plus one, in the next."""

    class Seen(BaseModel):
        n: int

    read, write = Step("shop.read", Order, Seen, keep="it only reads"), Step("shop.write", Seen, irreversible="last")
    shop = Participant("shop", setup=shop_with().participants["shop"].setup)

    @shop.action(read, transactional=True)
    async def look(cmd, ctx):
        return Seen(n=await ctx.tx.fetchval("SELECT n FROM stock"))

    @shop.action(write, transactional=True)
    async def update(cmd, ctx):
        changed = await ctx.tx.execute("UPDATE stock SET n = $1 + 1 WHERE n = $1 OR NOT $2", cmd.n, checked)
        if changed == "UPDATE 0":
            raise Failed("it has changed since it was read")

    return App(sagas=[Saga("count", Order).step(read).step(write, lambda run: run[read])], participants=[shop])


async def test_lost_update_between_two_runs_is_found_and_a_conditional_write_passes():
    async def counted(world, runs):
        return await world.db.fetchval("SELECT n FROM stock") == 10 + sum(run.status == "completed" for run in runs)

    with pytest.raises(Violation) as found:
        await explore(counter_app(checked=False), Order(), Order(), setup=stock_up, invariant=counted)
    assert found.value.faults == [] and "run-2: shop.write(Seen(n=10))" in str(found.value)
    options = {"setup": stock_up, "invariant": counted, "faults": 1}
    assert (await explore(counter_app(checked=True), Order(), Order(), **options)).complete


async def test_run_that_no_retry_can_finish_is_a_violation():
    def broken_refund(world):
        world.stub(charge, compensation=RuntimeError("no such charge"))

    with pytest.raises(Violation, match=r"stays stopped \(unknown at shop.charge: RuntimeError: no such charge"):
        await explore(shop_with(), Order(), setup=broken_refund)


@pytest.mark.slow
async def test_limit_is_reported_and_postgresql_gives_the_same_schedules(database_url):
    assert not (await check(shop_with(), limit=20)).complete
    assert await check(shop_with(), faults=1, database_url=database_url) == await check(shop_with(), faults=1)


@pytest.mark.parametrize(
    ("error", "text", "inputs", "options"),
    [
        (InvalidInput, "0 of the app's sagas take a dict", [{}], {}),
        (InvalidInput, "is not a schedule", [], {"replay": "3:explode"}),
        (InvalidInput, "ended before point 999", [], {"replay": "999:lose"}),
        (SagaflowError, "not possible at point 1", [], {"replay": "1:fail"}),
    ],
)
async def test_bad_arguments_name_their_cause(error, text, inputs, options):
    with pytest.raises(error, match=text):
        await check(shop_with(), *inputs, **options)
