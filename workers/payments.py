"""Charges, refunds and merchants' accounts. Run it with `sagaflow worker workers.payments:app`.

The effects are at the gateway, where no transaction of ours reaches, so every call carries the idempotency key.
The gateway's SDK blocks, so the handlers are plain functions, which run in threads.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sagaflow import App, Context, Failed, Participant
from workers.contracts import Account, Charge, OpenAccount, Receipt, charge, open_account
from workers.gateway import Declined, Gateway, open_gateway
from workers.orders import place_order_choreographed

payments = Participant("payments", lifespan=open_gateway)


@contextmanager
def decline_is_failure() -> Iterator[None]:
    try:
        yield
    except Declined as error:
        # Certain, because the gateway answers for the key: that covers an earlier attempt whose worker died.
        raise Failed(str(error), code="declined", certain=True) from error


@payments.action(charge)
def charge_card(cmd: Charge, ctx: Context[Gateway]) -> Receipt:
    with decline_is_failure():
        paid = ctx.state.charge(cmd.card, cmd.cents, reference=ctx.run_id, key=ctx.idempotency_key)
    return Receipt(id=paid.key, cents=paid.cents)


@payments.compensation(charge)
def refund_card(cmd: Charge, receipt: Receipt, ctx: Context[Gateway]) -> None:
    with decline_is_failure():
        ctx.state.refund(receipt.id, key=ctx.idempotency_key)


@payments.reconcile(charge)
def find_charge(cmd: Charge, ctx: Context[Gateway]) -> Receipt:
    # "Not found" would prove nothing, since a paused worker may be about to charge. A voided key is proof.
    with decline_is_failure():
        paid = ctx.state.find_or_void(ctx.idempotency_key)
    return Receipt(id=paid.key, cents=paid.cents)


@payments.action(open_account)
def create_account(cmd: OpenAccount, ctx: Context[Gateway]) -> Account:
    with decline_is_failure():
        return Account(id=ctx.state.open_account(cmd.bank, reference=ctx.run_id, key=ctx.idempotency_key).key)


@payments.reconcile(open_account)
def find_account(cmd: OpenAccount, ctx: Context[Gateway]) -> Account:
    with decline_is_failure():
        return Account(id=ctx.state.find_or_void(ctx.idempotency_key).key)


app = App(sagas=[place_order_choreographed], participants=[payments])
