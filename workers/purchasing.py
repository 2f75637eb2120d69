"""Buys more of what has sold out. Run it with `sagaflow worker workers.purchasing:app`.

No saga is involved: it hears `SoldOut` and says `Reordered`, without knowing who speaks or who listens.
"""

from typing import Any

from sagaflow import App, Participant, TxContext
from workers.contracts import Reordered, SoldOut

LOT = 100


async def create_tables(tx: Any) -> None:
    await tx.execute(
        "CREATE TABLE IF NOT EXISTS purchases (id text PRIMARY KEY, sku text NOT NULL, quantity integer NOT NULL)"
    )


purchasing = Participant("purchasing", setup=create_tables)


@purchasing.on(SoldOut, transactional=True)
async def reorder(event: SoldOut, ctx: TxContext) -> None:
    await ctx.tx.execute(
        "INSERT INTO purchases (id, sku, quantity) VALUES ($1, $2, $3)", ctx.idempotency_key, event.sku, LOT
    )
    ctx.emit(Reordered(sku=event.sku, quantity=LOT))


app = App(participants=[purchasing])
