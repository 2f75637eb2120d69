"""What the demo asks of the shop, and how each request has to end."""

from typing import Any

from workers.contracts import Merchant, Order
from workers.gateway import DECLINED_CARD, SILENT_BANK

COUNT = 300
SKUS = ("kettle", "mug", "toaster")

TROUBLE: dict[int, tuple[str, dict[str, Any]]] = {
    # The order's place in each twenty: the failure's code, and what brings it about.
    4: ("out_of_stock", {"sku": "teapot"}),
    9: ("declined", {"card": DECLINED_CARD}),
    14: ("no_carrier", {"country": "AQ"}),
}
REFUNDED = "order-14"

MERCHANT_ID = "merchant-1"
MERCHANT = Merchant(name="Pots", email="pots@example.com", bank=SILENT_BANK, address="2 Kiln Road", country="GB")


def _order(n: int) -> tuple[Order, str | None]:
    order = Order(
        email=f"customer{n}@example.com",
        sku=SKUS[n % len(SKUS)],
        quantity=1 + n % 4,
        card="card_ok",
        address=f"{n} High Street",
        country="GB",
    )
    code, changes = TROUBLE.get(n % 20, (None, {}))
    return order.model_copy(update=changes), code


ORDERS = {f"order-{n}": _order(n) for n in range(1, COUNT + 1)}
"""By run id: the order, and the code that it fails with, if it is to fail."""
