"""Input for type checkers, never imported. Exactly the lines marked `# wrong` must be errors."""

from datetime import timedelta
from typing import assert_type

from pydantic import BaseModel

from sagaflow import App, Context, Participant, Retry, Run, RunData, Saga, Status, Step, TxContext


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
