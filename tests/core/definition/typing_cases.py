"""Input for type checkers, never imported. Exactly the lines marked `# wrong` must be errors."""

from datetime import datetime, timedelta
from typing import assert_type

from pydantic import BaseModel

from sagaflow import (
    App,
    BatchContext,
    Client,
    Context,
    Failed,
    Handle,
    Participant,
    Retry,
    Run,
    RunData,
    RunStopped,
    Saga,
    Signal,
    Status,
    Step,
    TxContext,
)


class Order(BaseModel):
    sku: str
    cents: int


class Charge(BaseModel):
    cents: int


class Receipt(BaseModel):
    ref: str


class Gateway:
    def charge(self, key: str) -> Receipt:
        return Receipt(ref=key)


reserve = Step("shop.reserve", Order, None)
charge = Step("shop.charge", Charge, Receipt)
email = Step("shop.email", Receipt, irreversible="mail cannot be unsent")
shop = Participant("shop")

assert_type(reserve, Step[Order, None])
assert_type(email, Step[Receipt, None])
assert_type(charge.named("fee"), Step[Charge, Receipt])


# Sagas


def build_charge(run: RunData[Order]) -> Charge:
    return Charge(cents=run.input.cents)


def build_from_receipt(run: RunData[Receipt]) -> Charge:
    return Charge(cents=len(run.input.ref))


saga = (
    Saga("order", Order, on_failure="stop")
    .step(reserve, keep="it expires")
    .step(charge.named("fee"), build_charge, deadline=timedelta(seconds=5), retry=Retry(attempts=None))
    .pivot(charge, lambda run: Charge(cents=run.input.cents), deadline=30)
    .step(email, lambda run: run[charge])
)
assert_type(saga, Saga[Order])
App(sagas=[saga], participants=[shop])

saga.step(charge, lambda run: Charge(cents=run.input.pennies))  # wrong
saga.step(charge, lambda run: Charge(cents=run.input.sku))  # wrong
saga.step(charge, lambda run: Charge(cents=run[charge].cents))  # wrong
saga.step(charge, lambda run: run.input)  # wrong
saga.pivot(charge, lambda run: Receipt(ref="r"))  # wrong
saga.step(email, lambda run: run[reserve])  # wrong
saga.step(charge, build_from_receipt)  # wrong
saga.step(charge)  # wrong
saga.pivot(charge)  # wrong
saga.step(reserve, deadline="soon")  # wrong
Saga("order", Order, on_failure="ignore")  # wrong


def read(run: Run[Order]) -> None:
    assert_type(run.input, Order)
    assert_type(run[charge], Receipt)
    assert_type(run[reserve], None)
    assert_type(run.get(charge), Receipt | None)
    assert_type(run.status, Status)
    print(run[charge].cents)  # wrong
    print(run["shop.charge"])  # wrong
    print(run.get(charge).ref)  # wrong


# Handlers


@shop.action(charge)
async def charge_card(cmd: Charge, ctx: Context[Gateway]) -> Receipt:
    ctx.state.refund()  # wrong
    print(ctx.tx)  # wrong
    return ctx.state.charge(ctx.idempotency_key)


@shop.action(charge, fails_on=(KeyError, ValueError))
def charge_in_a_thread(cmd: Charge, ctx: Context) -> Receipt:
    return Receipt(ref=ctx.run_id)


@shop.action(reserve, transactional=True)
async def reserve_stock(cmd: Order, ctx: TxContext) -> None:
    await ctx.tx.execute("select 1")
    await ctx.tx.run("select 1")  # wrong


@shop.compensation(reserve, transactional=True)
async def release_stock(cmd: Order, result: None, ctx: TxContext[Gateway]) -> None:
    assert_type(ctx.state, Gateway)


@shop.compensation(charge)
def refund(cmd: Charge, result: Receipt, ctx: Context[Gateway]) -> None: ...


@shop.reconcile(charge)
async def find_charge(cmd: Charge, ctx: Context[Gateway]) -> Receipt:
    return ctx.state.charge(ctx.idempotency_key)


async def call_directly(ctx: Context[Gateway]) -> None:
    assert_type(await charge_card(Charge(cents=1), ctx), Receipt)
    assert_type(charge_in_a_thread(Charge(cents=1), ctx), Receipt)
    await charge_card(Receipt(ref="r"), ctx)  # wrong


@shop.action(charge)  # wrong
async def wrong_input(cmd: Order, ctx: Context) -> Receipt:
    raise NotImplementedError


@shop.action(charge)  # wrong
async def wrong_result(cmd: Charge, ctx: Context) -> Order:
    raise NotImplementedError


@shop.action(charge)  # wrong
def missing_result(cmd: Charge, ctx: Context) -> None: ...


@shop.action(reserve)  # wrong
async def unwanted_result(cmd: Order, ctx: Context) -> Receipt:
    raise NotImplementedError


@shop.action(reserve)  # wrong
async def wants_a_transaction(cmd: Order, ctx: TxContext) -> None: ...


@shop.action(reserve)  # wrong
async def wrong_context(cmd: Order, ctx: Gateway) -> None: ...


@shop.action(reserve, transactional=True)  # wrong
def plain_def_in_a_transaction(cmd: Order, ctx: TxContext) -> None: ...


@shop.compensation(charge)  # wrong
async def undoes_another_result(cmd: Charge, result: Order, ctx: Context) -> None: ...


@shop.compensation(charge, transactional=True)  # wrong
async def takes_no_result(cmd: Charge, ctx: TxContext) -> None: ...


@shop.reconcile(charge)  # wrong
async def reconciles_to_a_bool(cmd: Charge, ctx: Context) -> bool:
    return True


# The rest of the language


class Approval(BaseModel):
    ok: bool
    at: datetime


approval = Signal("approval", Approval)
nudge = Signal("nudge")
pay = Saga("pay", Charge, Receipt).step(charge).returns(lambda run: run[charge])
assert_type(approval, Signal[Approval])
assert_type(nudge, Signal[None])
assert_type(pay, Saga[Charge, Receipt])

place = (
    Saga("place", Order, Receipt, timeout=timedelta(days=3))
    .starts_on(Order)
    .starts_on(Charge, lambda event: Order(sku="a", cents=event.cents), when=lambda event: event.cents > 0)
    .lock(lambda order: order.sku, timeout=30)
    .lock(lambda order: [order.sku], limit=5)
    .on_rollback(reserve)
    .each(charge, lambda run: [Charge(cents=n) for n in range(run.input.cents)], concurrency=2, parallel="g")
    .wait(approval, when=lambda run: run.input.cents > 100, require=lambda value: value.ok, parallel="g")
    .step(pay, lambda run: Charge(cents=len(run.all(charge))), on_failure="continue")
    .sleep(lambda run: run[approval].at)
    .step(email, lambda run: run[pay])
    .returns(lambda run: run.all(charge)[0])
)
assert_type(place, Saga[Order, Receipt])

place.step(pay)  # wrong
place.step(pay, lambda run: run.input)  # wrong
place.step(charge, lambda run: run[pay])  # wrong
place.step(reserve, when=lambda run: run.input.urgent)  # wrong
place.step(reserve, on_failure="skip")  # wrong
place.each(charge, lambda run: Charge(cents=1))  # wrong
place.each(charge, lambda run: [run.input])  # wrong
place.wait(approval, require=lambda value: value.fine)  # wrong
place.wait(charge)  # wrong
place.sleep(lambda run: run.input.sku)  # wrong
place.lock(lambda order: order.cents)  # wrong
place.on_rollback(charge, build_charge)  # wrong
place.returns(lambda run: run.input)  # wrong
place.starts_on(Charge, lambda event: event)  # wrong
place.starts_on(Order, id=lambda event: event.cents)  # wrong
place.starts_on(Charge)  # wrong


@shop.batch(charge, size=10)
async def charge_all(cmds: list[Charge], ctx: BatchContext[Gateway]) -> list[Receipt | Failed]:
    return [ctx.state.charge(item.idempotency_key) for item in ctx.items]


@shop.batch(charge)  # wrong
async def batch_of_one(cmd: Charge, ctx: BatchContext) -> list[Receipt]:
    return []


@shop.batch(charge)  # wrong
async def batch_of_other_results(cmds: list[Charge], ctx: BatchContext) -> list[Order]:
    return []


@shop.on(RunStopped)
def page_someone(event: RunStopped, ctx: Context) -> None:
    ctx.emit(Receipt(ref=event.run_id))


@shop.on(Order, transactional=True)
async def count_order(event: Order, ctx: TxContext) -> None: ...


@shop.on(Order)  # wrong
async def takes_another_event(event: Charge, ctx: Context) -> None: ...


@shop.on(Order)  # wrong
async def subscriber_wants_a_transaction(event: Order, ctx: TxContext) -> None: ...


# Clients


async def use(client: Client, order: Order, yes: Approval) -> None:
    handle = await client.start(place, order, id="o1")
    assert_type(handle, Handle[Order, Receipt])
    assert_type(client.handle(pay, "p1"), Handle[Charge, Receipt])
    run = await handle.wait(timeout=timedelta(seconds=5))
    assert_type(run.output, Receipt)
    assert_type(run[pay], Receipt)
    assert_type(run.all(charge), list[Receipt])
    assert_type(run.get(approval), Approval | None)
    assert_type(await handle.signal(approval, yes), Run[Order, Receipt])
    assert_type((await handle.cancel("why")).input, Order)
    await handle.signal(nudge)
    await handle.signal("approval", {"ok": True})
    await client.start("place", {"sku": "a", "cents": 1})
    await client.start(place, Charge(cents=1))  # wrong
    await handle.signal(approval, order)  # wrong
    print(run.output.cents)  # wrong
    print(run.all(charge).ref)  # wrong
    print(run.get(pay).ref)  # wrong
