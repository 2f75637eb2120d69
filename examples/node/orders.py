"""A saga whose step is implemented by participant.js."""

from pydantic import BaseModel

from sagaflow import App, Saga, Step


class Item(BaseModel):
    sku: str
    quantity: int


class Reservation(BaseModel):
    reservation: str
    left: int


reserve = Step("warehouse.reserve", Item, Reservation)
app = App(sagas=[Saga("order", Item).step(reserve)])
