"""Stock and prices. Run it with `sagaflow worker workers.inventory:app`.

Each handler commits once, together with its inbox record, so none has to guard against a repeat.
"""

from typing import Any

from sagaflow import App, Failed, Participant, TxContext
from workers.contracts import Reordered, Reservation, Reserve, SoldOut, reserve
from workers.orders import place_order_choreographed

OPENING_STOCK = [
    # sku, price in cents, units
    ("kettle", 3900, 1000),
    ("mug", 850, 1000),
    ("toaster", 4500, 1000),
    ("samovar", 18000, 1),
    ("teapot", 2400, 0),
]


async def create_tables(tx: Any) -> None:
    await tx.execute(
        """CREATE TABLE IF NOT EXISTS stock (
            sku       text PRIMARY KEY,
            cents     integer NOT NULL,
            received  integer NOT NULL,
            available integer NOT NULL CHECK (available >= 0)
        )"""
    )
    await tx.execute(
        """CREATE TABLE IF NOT EXISTS reservations (
            id       text PRIMARY KEY,
            run_id   text NOT NULL,
            sku      text NOT NULL,
            quantity integer NOT NULL
        )"""
    )
    await tx.execute("CREATE TABLE IF NOT EXISTS incoming (sku text NOT NULL, quantity integer NOT NULL)")
    await tx.executemany(
        "INSERT INTO stock (sku, cents, received, available) VALUES ($1, $2, $3, $3) ON CONFLICT DO NOTHING",
        OPENING_STOCK,
    )


inventory = Participant("inventory", setup=create_tables)


@inventory.action(reserve, transactional=True)
async def reserve_stock(cmd: Reserve, ctx: TxContext) -> Reservation:
    row = await ctx.tx.fetchrow(
        "UPDATE stock SET available = available - $2 WHERE sku = $1 AND available >= $2 RETURNING cents, available",
        cmd.sku,
        cmd.quantity,
    )
    if row is None:
        left = await ctx.tx.fetchval("SELECT available FROM stock WHERE sku = $1", cmd.sku)
        if left is None:
            raise Failed(f'the shop does not sell "{cmd.sku}"', code="unknown_sku")
        raise Failed(f'{cmd.quantity} of "{cmd.sku}" wanted, {left} in stock', code="out_of_stock")
    price, left = row
    if not left:
        ctx.emit(SoldOut(sku=cmd.sku))
    reservation = Reservation(id=ctx.idempotency_key, cents=price * cmd.quantity)
    await ctx.tx.execute(
        "INSERT INTO reservations (id, run_id, sku, quantity) VALUES ($1, $2, $3, $4)",
        reservation.id,
        ctx.run_id,
        cmd.sku,
        cmd.quantity,
    )
    return reservation


@inventory.compensation(reserve, transactional=True)
async def release_stock(cmd: Reserve, reservation: Reservation, ctx: TxContext) -> None:
    await ctx.tx.execute("UPDATE stock SET available = available + $2 WHERE sku = $1", cmd.sku, cmd.quantity)
    await ctx.tx.execute("DELETE FROM reservations WHERE id = $1", reservation.id)


@inventory.on(Reordered, transactional=True)
async def expect_delivery(event: Reordered, ctx: TxContext) -> None:
    await ctx.tx.execute("INSERT INTO incoming (sku, quantity) VALUES ($1, $2)", event.sku, event.quantity)


app = App(sagas=[place_order_choreographed], participants=[inventory])
