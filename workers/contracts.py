"""What the services agree on: the steps, and the data that each takes and gives."""

from typing import Annotated

from pydantic import BaseModel, Field

from sagaflow import Step

Line = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Email = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x20@]+@[^\x00-\x20@]+$")]
Country = Annotated[str, Field(pattern=r"^[A-Z]{2}$")]
Quantity = Annotated[int, Field(ge=1, le=10_000)]
Token = Line
"""The gateway's name for a card or a bank account. A run's input is stored, so it never holds the number."""


class Order(BaseModel):
    email: Email
    sku: Line
    quantity: Quantity = 1
    card: Token
    address: Line
    country: Country


class Merchant(BaseModel):
    name: Line
    email: Email
    bank: Token
    address: Line
    country: Country


class Reserve(BaseModel):
    sku: Line
    quantity: Quantity


class Reservation(BaseModel):
    id: str
    cents: int
    """The price of all that is reserved."""


class Charge(BaseModel):
    card: Token
    cents: Annotated[int, Field(gt=0)]


class Receipt(BaseModel):
    id: str
    cents: int


class OpenAccount(BaseModel):
    bank: Token


class Account(BaseModel):
    id: str


class Place(BaseModel):
    address: Line
    country: Country


class Ship(BaseModel):
    reservation: str
    to: Place


class Label(BaseModel):
    tracking: str
    carrier: str


class Pickup(BaseModel):
    id: str
    carrier: str


class Mail(BaseModel):
    to: Email
    subject: Line
    body: str


reserve = Step("inventory.reserve", Reserve, Reservation)
charge = Step("payments.charge", Charge, Receipt)
open_account = Step("payments.open_account", OpenAccount, Account, keep="an unused account costs nothing")
ship = Step("shipping.ship", Ship, Label, irreversible="a parcel cannot be called back")
book_pickup = Step("shipping.book_pickup", Place, Pickup)
send_mail = Step("notifications.send_mail", Mail, None, irreversible="mail cannot be unsent")
