"""The orders that every contestant gets, and what must come of them. The peers' environment imports this too."""

from typing import NamedTuple

from pydantic import BaseModel

STEP_NAMES = ("reserve", "charge", "ship")
ROWS = 10_000
CREATE_LEDGER = (
    "CREATE TABLE ledger (id integer PRIMARY KEY, n integer NOT NULL DEFAULT 0)",
    f"INSERT INTO ledger SELECT generate_series(0, {ROWS - 1})",
    "CREATE TABLE booked (key text PRIMARY KEY)",  # It stands in for the inbox that the peers lack.
    "ANALYZE ledger",
)


class Order(BaseModel):
    number: int
    customer: str = "customer-000123"
    sku: str = "SKU-4711-BLUE-XL"
    quantity: int = 2
    cents: int = 12_990
    currency: str = "EUR"
    address: str = "Flat 4, 221 Long Example Street, 10115 Exampleton"
    note: str = "Leave with the neighbour if nobody is at home."


class Outcome(NamedTuple):
    status: str
    charged: int
    """The order number in the result of the second step."""


def is_refused(number: int, step: str = STEP_NAMES[-1]) -> bool:
    return number % 10 == 9 and step == STEP_NAMES[-1]


def expected_outcome(number: int) -> Outcome:
    return Outcome("compensated" if is_refused(number) else "completed", number)


def bookings(number: int) -> int:
    """A refused order books two actions and two compensations, and any other three actions."""
    return 4 if is_refused(number) else 3


def expected_ledger(orders: int) -> int:
    return sum(map(bookings, range(orders)))
