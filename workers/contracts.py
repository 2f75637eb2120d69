"""What the services agree on: the steps, the data that each takes and gives, and the events."""

from typing import Annotated

from pydantic import BaseModel, Field

from sagaflow import Signal, Step

Line = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Email = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x20@]+@[^\x00-\x20@]+$")]
Country = Annotated[str, Field(pattern=r"^[A-Z]{2}$")]
Quantity = Annotated[int, Field(ge=1, le=10_000)]
Cents = Annotated[int, Field(gt=0, lt=2**31)]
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
    cents: Cents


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


class Wholesale(BaseModel):
    email: Email
    lines: Annotated[list[Reserve], Field(min_length=1, max_length=100)]
    card: Token
    to: Place
    grace: Annotated[float, Field(ge=0, le=86400)] = 0
    """Seconds for which the buyer may still call it off, after paying."""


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


class Credit(BaseModel):
    email: Email
    cents: Cents


class TopUp(BaseModel):
    credit: Credit
    card: Token


class Deposit(BaseModel):
    id: str


class SaleId(BaseModel):
    id: Line
    """The id of the order's run."""


class Sale(SaleId):
    version: int


class SoldOut(BaseModel):
    sku: Line


class Reordered(BaseModel):
    sku: Line
    quantity: Quantity


reserve = Step("inventory.reserve", Reserve, Reservation)
charge = Step("payments.charge", Charge, Receipt)
open_account = Step("payments.open_account", OpenAccount, Account, keep="an unused account costs nothing")
ship = Step("shipping.ship", Ship, Label, irreversible="a parcel cannot be called back")
book_pickup = Step("shipping.book_pickup", Place, Pickup)
send_mail = Step("notifications.send_mail", Mail, None, irreversible="mail cannot be unsent")
apologise = Step("notifications.apologise", Mail)
approval = Signal("approval", bool)
open_deposit = Step("wallets.open_deposit", Credit, Deposit)
complete_deposit = Step("wallets.complete_deposit", Deposit, keep="removing the deposit undoes this too")
spend = Step("wallets.spend", Credit, irreversible="the goods have been handed over")
open_sale = Step("sales.open", SaleId, Sale)
find_pending_sale = Step("sales.find_pending", SaleId, Sale, keep="it only reads")
approve_sale = Step("sales.approve", Sale, keep="rejecting the sale undoes this too")
cancel_sale = Step("sales.cancel", Sale, irreversible="the order may have rolled back because of it")
