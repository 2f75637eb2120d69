"""Cancellations and store credit, where sagas share data. Run `sagaflow orchestrator workers.self_service:app`."""

from sagaflow import App, RunData, Saga
from workers.contracts import (
    Charge,
    Credit,
    Order,
    SaleId,
    TopUp,
    approve_sale,
    cancel_sale,
    charge,
    complete_deposit,
    find_pending_sale,
    open_deposit,
    open_sale,
    spend,
)
from workers.orders import deliver, take_payment

# The approval names the version that the order opened, so it fails if cancel_order has written in between.
_opened = Saga("place_cancellable_order", Order).step(open_sale, lambda run: SaleId(id=run.id))
place_cancellable_order = deliver(take_payment(_opened).step(approve_sale, lambda run: run[open_sale]))
cancel_order = (
    Saga("cancel_order", SaleId, on_error="compensate")
    .step(find_pending_sale)
    .pivot(cancel_sale, lambda run: run[find_pending_sale])
)


def payment(run: RunData[TopUp]) -> Charge:
    return Charge(card=run.input.card, cents=run.input.credit.cents)


# The deposit can be spent only after the pivot, when nothing can take it back.
top_up = (
    Saga("top_up", TopUp)
    .step(open_deposit, lambda run: run.input.credit)
    .pivot(charge, payment)
    .step(complete_deposit, lambda run: run[open_deposit])
)
spend_credit = Saga("spend_credit", Credit, on_error="compensate").pivot(spend)

app = App(sagas=[place_cancellable_order, cancel_order, top_up, spend_credit])
