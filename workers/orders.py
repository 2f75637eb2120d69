"""The sagas of orders and merchants. Run them with `sagaflow orchestrator workers.orders:app`."""

from sagaflow import App, RunData, Saga
from workers.contracts import (
    Charge,
    Mail,
    Merchant,
    OpenAccount,
    Order,
    Place,
    Reserve,
    Ship,
    book_pickup,
    charge,
    open_account,
    reserve,
    send_mail,
    ship,
)


def parcel(run: RunData[Order]) -> Ship:
    return Ship(reservation=run[reserve].id, to=Place(address=run.input.address, country=run.input.country))


def confirmation(run: RunData[Order]) -> Mail:
    label = run[ship]
    body = f"Order {run.id} is with {label.carrier}. Its tracking number is {label.tracking}."
    return Mail(to=run.input.email, subject="Your order is on its way", body=body)


def take_payment(saga: Saga[Order]) -> Saga[Order]:
    reserved = saga.step(reserve, lambda run: Reserve(sku=run.input.sku, quantity=run.input.quantity))
    return reserved.step(charge, lambda run: Charge(card=run.input.card, cents=run[reserve].cents))


def deliver(saga: Saga[Order]) -> Saga[Order]:
    return saga.pivot(ship, parcel).step(send_mail, confirmation)


def ordering(saga: Saga[Order]) -> Saga[Order]:
    return deliver(take_payment(saga))


place_order = ordering(Saga("place_order", Order))
place_order_choreographed = ordering(Saga("place_order_choreographed", Order, mode="choreographed"))

# Orders for one item take turns, so that none is refused for stock that another is about to give back.
place_scarce_order = ordering(Saga("place_scarce_order", Order).lock(lambda order: f"sku:{order.sku}"))


def welcome(run: RunData[Merchant]) -> Mail:
    body = f"{run.input.name} has account {run[open_account].id}, and {run[book_pickup].carrier} collects daily."
    return Mail(to=run.input.email, subject="You can start selling", body=body)


# A merchant who is half set up is worth finishing, so a failure waits for a person to mend its cause and retry.
provision_merchant = (
    Saga("provision_merchant", Merchant, on_failure="stop")
    # The merchant is waiting at the sign-up form, so support should hear of a silent gateway at once.
    # The deadline is over half of a worker's 10 s lease, so that a dead worker costs one stop and not two.
    .step(open_account, lambda run: OpenAccount(bank=run.input.bank), deadline=5)
    .step(book_pickup, lambda run: Place(address=run.input.address, country=run.input.country))
    .step(send_mail, welcome)
)

app = App(sagas=[place_order, place_order_choreographed, place_scarce_order, provision_merchant])
