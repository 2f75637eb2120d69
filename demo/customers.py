"""What the demo asks of the shop, and how each request has to end."""

from typing import Any, NamedTuple

from sagaflow import Saga
from workers.contracts import Merchant, Order
from workers.gateway import DECLINED_CARD, SILENT_BANK
from workers.orders import place_order, place_order_choreographed

MODES = (place_order, place_order_choreographed)
COUNT = 300
SKUS = ("kettle", "mug", "toaster")

TROUBLE: dict[int, tuple[str, dict[str, Any]]] = {
    # The order's place in each twenty: the failure's code, and what brings it about.
    4: ("out_of_stock", {"sku": "teapot"}),
    9: ("declined", {"card": DECLINED_CARD}),
    14: ("no_carrier", {"country": "AQ"}),
}
REFUNDED = ("order-14", "order-34")
"""One in each mode."""
LAST_ITEM = {"sku": "samovar", "quantity": 1}
"""What the first order asks for."""

MERCHANT_ID = "merchant-1"
MERCHANT = Merchant(name="Pots", email="pots@example.com", bank=SILENT_BANK, address="2 Kiln Road", country="GB")


class Request(NamedTuple):
    saga: Saga[Order]
    order: Order
    code: str | None
    """What it fails with, if it is to fail."""


def _order(n: int) -> Request:
    order = Order(
        email=f"customer{n}@example.com",
        sku=SKUS[n % len(SKUS)],
        quantity=1 + n % 4,
        card="card_ok",
        address=f"{n} High Street",
        country="GB",
    )
    code, changes = TROUBLE.get(n % 20, (None, LAST_ITEM if n == 1 else {}))
    return Request(MODES[(n - 1) // 20 % 2], order.model_copy(update=changes), code)


ORDERS = {f"order-{n}": _order(n) for n in range(1, COUNT + 1)}
"""By run id. The mode changes every twenty orders."""
