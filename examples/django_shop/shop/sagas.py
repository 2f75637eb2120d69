"""The saga, and its handlers. Each handler's writes commit once, with sagaflow's record of them."""

from pydantic import BaseModel

from sagaflow import App, Failed, Participant, Saga, Step, SyncClient, TxContext
from sagaflow.django import django
from shop.models import Order, Reservation, Shipment

LARGEST_PARCEL = 10


class Placed(BaseModel):
    order_id: int


reserve = Step("shop.reserve", Placed)
ship = Step("shop.ship", Placed, irreversible="the parcel has left")
fulfil = Saga("fulfil", Placed).step(reserve).pivot(ship)

shop = Participant("shop", db=django())
app = App(sagas=[fulfil], participants=[shop])
client = SyncClient()


@shop.action(reserve, transactional=True)
def reserve_stock(cmd: Placed, ctx: TxContext) -> None:
    Reservation.objects.create(order_id=cmd.order_id)


@shop.compensation(reserve, transactional=True)
def release_stock(cmd: Placed, result: None, ctx: TxContext) -> None:
    Reservation.objects.filter(order_id=cmd.order_id).delete()


@shop.action(ship, transactional=True)
def ship_order(cmd: Placed, ctx: TxContext) -> None:
    order = Order.objects.get(pk=cmd.order_id)
    if order.quantity > LARGEST_PARCEL:
        raise Failed(f"A parcel holds at most {LARGEST_PARCEL}.")
    Shipment.objects.create(order=order)
