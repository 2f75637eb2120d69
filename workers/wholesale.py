"""Orders from shops, which use most of the language. Run `sagaflow orchestrator workers.wholesale:app`."""

from datetime import timedelta

from sagaflow import App, RunData, Saga
from workers.contracts import (
    Charge,
    Label,
    Mail,
    Receipt,
    SaleId,
    Ship,
    Wholesale,
    apologise,
    approval,
    charge,
    open_sale,
    reserve,
    send_mail,
    ship,
)

NEEDS_APPROVAL = 50_000
"""In cents."""

pay = Saga("pay", Charge, Receipt).step(charge).returns(lambda run: run[charge])


def total(run: RunData[Wholesale]) -> int:
    return sum(reservation.cents for reservation in run.all(reserve))


def mail(run: RunData[Wholesale], subject: str) -> Mail:
    return Mail(to=run.input.email, subject=subject, body=f"This is about order {run.id}.")


place_wholesale_order = (
    Saga("place_wholesale_order", Wholesale, Label, timeout=timedelta(days=7))
    .lock(lambda order: f"buyer:{order.email}")
    .lock(lambda order: "loading bays", limit=50)
    .on_rollback(apologise, lambda run: mail(run, "We could not take your order"))
    .each(reserve, lambda run: run.input.lines, parallel="opening")
    .step(open_sale, lambda run: SaleId(id=run.id), parallel="opening")
    .wait(approval, when=lambda run: total(run) > NEEDS_APPROVAL, timeout=timedelta(days=2), require=bool)
    .step(pay, lambda run: Charge(card=run.input.card, cents=total(run)))
    .sleep(lambda run: run.input.grace)
    .pivot(ship, lambda run: Ship(reservation=run.all(reserve)[0].id, to=run.input.to))
    .step(send_mail, lambda run: mail(run, "Your order is on its way"), on_failure="continue")
    .returns(lambda run: run[ship])
)

app = App(sagas=[place_wholesale_order])
