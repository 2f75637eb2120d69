"""The app that both versions run. An order says which optional steps it takes, and what goes wrong in them.

Every call of a handler is noted in calls.jsonl. A transactional handler's effect is a row of the table `effects`.
Any other handler's effect is a line of outside.jsonl, which stands for an outside service.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel, Field

import sagaflow
from sagaflow import App, Client, Failed, Participant, Retry, RunCompleted, Saga, Signal, Step, TryAgain

# The tests read this line to check that the process runs the version that they meant it to.
print(json.dumps({"event": "imported", "path": sagaflow.__file__}), file=sys.stderr, flush=True)

FOREVER = Retry(attempts=None)


class Order(BaseModel):
    extras: list[str] = []
    troubles: dict[str, str] = {}
    account: str = ""
    lines: list[dict] = []
    token: str = Field(default_factory=lambda: uuid4().hex)
    """It differs each time that it is left out, so such a start is recognised only by the input as it was sent."""


class Charged(BaseModel):
    run: str
    troubles: dict[str, str]


class Packed(BaseModel):
    run: str


reserve = Step("stock.reserve", Order, str)
charge = Step("payments.charge", Order, str)
pack = Step("depot.pack", Order, str, keep="a packed box does no harm")
refer = Step("depot.refer", Order, str, keep="the other order stands by itself")
send = Step("shipping.send", Order, str, irreversible="the parcel has left")
approval = Signal("approval", bool)


def asked_for(extra):
    return lambda run: extra in run.input.extras


order = (
    Saga("order", Order, str, retry=FOREVER, timeout=3600)
    .step(reserve)
    .wait(approval, when=asked_for("approval"), timeout=3600)
    .sleep(15, when=asked_for("sleep"), name="pause")
    .step(charge, compensation_deadline=600)
    .step(pack, when=asked_for("pack"), parallel="depot")
    .step(refer, when=asked_for("refer"), parallel="depot")
    .step(send, when=asked_for("send"))
    .returns(lambda run: run[charge])
)
strict = (
    Saga("strict", Order, on_failure="stop", retry=Retry(attempts=1))
    .step(reserve)
    .step(charge)
    .step(send, when=asked_for("send"), deadline=1)
)
locked = Saga("locked", Order).lock(lambda order: order.account, timeout=3600).step(reserve).wait(approval).step(charge)
part = Saga("part", Order, str, retry=FOREVER).step(reserve).returns(lambda run: run[reserve])
basket = Saga("basket", Order).each(part, lambda run: [Order(**line) for line in run.input.lines]).step(charge)
chain = (
    Saga("chain", Order, mode="choreographed", retry=FOREVER)
    .step(reserve)
    .step(charge)
    .step(send, when=asked_for("send"))
)
restock = Saga("restock", Order).starts_on(Packed, lambda _: Order(), id=lambda e: f"after-{e.run}").step(reserve)
SAGAS = {saga.name: saga for saga in (order, strict, locked, basket, chain, restock)}


def append(name, **line):
    with Path(name).open("a") as file:
        file.write(json.dumps(line) + "\n")


async def attempt(what, run, troubles, ctx, **seen):
    """Note the call, and go wrong as the order asks. All troubles but a decline end once the file `mended` exists."""
    seen |= {"key": str(ctx.idempotency_key), "context": dict(ctx.context), "correlation_id": ctx.correlation_id}
    append("calls.jsonl", run=run, what=what, version=os.environ["SHOP_VERSION"], **seen)
    match troubles.get(what):
        case "decline":
            raise Failed("it is declined", code="declined")
        case _ if await asyncio.to_thread(Path("mended").exists):
            pass
        case "fail":
            raise Failed("it is out of order", code="broken")
        case "raise":
            raise ConnectionError("the line went dead")
        case "busy":
            raise TryAgain("it is busy", after=2)
        case "hang":
            await asyncio.Event().wait()


async def in_transaction(what, run, troubles, ctx, **seen):
    await attempt(what, run, troubles, ctx, **seen)
    await ctx.tx.execute("INSERT INTO effects (run, what) VALUES ($1, $2)", run, what)
    return f"{what} of {run}"


async def outside(what, run, troubles, ctx, **seen):
    await attempt(what, run, troubles, ctx, **seen)
    append("outside.jsonl", run=run, what=what)
    return f"{what} of {run}"


async def create_effects(tx):
    await tx.execute("CREATE TABLE IF NOT EXISTS effects (run text, what text)")


stock, payments, depot, shipping, mail, bystander = (
    Participant(name, setup=create_effects) for name in ("stock", "payments", "depot", "shipping", "mail", "bystander")
)


@stock.action(reserve, transactional=True)
async def reserve_stock(cmd, ctx):
    return await in_transaction("reserve", ctx.run_id, cmd.troubles, ctx)


@stock.compensation(reserve, transactional=True)
async def release_stock(cmd, result, ctx):
    await in_transaction("release", ctx.run_id, cmd.troubles, ctx, action_key=str(ctx.action_key), result=result)


@payments.action(charge)
async def charge_card(cmd, ctx):
    ctx.emit(Charged(run=ctx.run_id, troubles=cmd.troubles))
    return await outside("charge", ctx.run_id, cmd.troubles, ctx)


@payments.compensation(charge)
async def refund_card(cmd, result, ctx):
    await outside("refund", ctx.run_id, cmd.troubles, ctx, action_key=str(ctx.action_key), result=result)


@depot.action(pack)
async def pack_box(cmd, ctx):
    ctx.emit(Packed(run=ctx.run_id))
    return await outside("pack", ctx.run_id, cmd.troubles, ctx)


@depot.action(refer, transactional=True)
async def refer_to_another_order(cmd, ctx):
    await Client().start(order, Order(), id=f"from-{ctx.run_id}", tx=ctx.tx)
    return await in_transaction("refer", ctx.run_id, cmd.troubles, ctx)


@shipping.action(send, transactional=True)
async def send_parcel(cmd, ctx):
    return await in_transaction("send", ctx.run_id, cmd.troubles, ctx)


@mail.on(Charged, transactional=True, retry=FOREVER)
async def mail_receipt(event, ctx):
    await in_transaction("receipt", event.run, event.troubles, ctx)


@mail.on(Packed, transactional=True)
async def mail_notice(event, ctx):
    await in_transaction("notice", event.run, {}, ctx)


@mail.on(RunCompleted, transactional=True)
async def mail_thanks(event, ctx):
    await in_transaction("thanks", event.run_id, {}, ctx)


@bystander.action(Step("bystander.idle", str, keep="it does nothing"))
async def stay_idle(cmd, ctx):
    pass


everything = App(sagas=list(SAGAS.values()), participants=[stock, payments, depot, shipping, mail])
front = App(sagas=list(SAGAS.values()), participants=[stock, payments, mail])
depot_only = App(participants=[depot])
payments_only = App(sagas=[chain], participants=[payments])
around_payments = App(sagas=[chain], participants=[stock, shipping, mail])
idle = App(participants=[bystander])

# The Node participant of examples/node handles this step.
fetch = Step("warehouse.reserve", dict, dict)
warehouse = App(sagas=[Saga("twice", dict).step(fetch).step(fetch.named("again"))])
