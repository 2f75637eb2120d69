"""Parcels to customers and collections from merchants. Run it with `sagaflow worker workers.shipping:app`."""

from typing import Any

from sagaflow import App, Failed, Participant, TxContext
from workers.contracts import Label, Pickup, Place, Ship, book_pickup, ship
from workers.orders import place_order_choreographed

CARRIERS = [("DE", "Rheinpost"), ("FR", "Colis Bleu"), ("GB", "Albion Freight"), ("US", "Prairie Express")]


async def create_tables(tx: Any) -> None:
    await tx.execute("CREATE TABLE IF NOT EXISTS carriers (country text PRIMARY KEY, name text NOT NULL)")
    await tx.execute(
        """CREATE TABLE IF NOT EXISTS parcels (
            tracking    text PRIMARY KEY,
            run_id      text NOT NULL,
            reservation text NOT NULL,
            address     text NOT NULL,
            country     text NOT NULL
        )"""
    )
    await tx.execute(
        """CREATE TABLE IF NOT EXISTS pickups (
            id      text PRIMARY KEY,
            run_id  text NOT NULL,
            address text NOT NULL,
            country text NOT NULL
        )"""
    )
    await tx.executemany("INSERT INTO carriers (country, name) VALUES ($1, $2) ON CONFLICT DO NOTHING", CARRIERS)


shipping = Participant("shipping", setup=create_tables)


async def carrier_for(place: Place, ctx: TxContext) -> str:
    carrier: str | None = await ctx.tx.fetchval("SELECT name FROM carriers WHERE country = $1", place.country)
    if carrier is None:
        raise Failed(f"no carrier serves {place.country}", code="no_carrier")
    return carrier


@shipping.action(ship, transactional=True)
async def ship_parcel(cmd: Ship, ctx: TxContext) -> Label:
    label = Label(tracking=ctx.idempotency_key, carrier=await carrier_for(cmd.to, ctx))
    await ctx.tx.execute(
        "INSERT INTO parcels (tracking, run_id, reservation, address, country) VALUES ($1, $2, $3, $4, $5)",
        label.tracking,
        ctx.run_id,
        cmd.reservation,
        cmd.to.address,
        cmd.to.country,
    )
    return label


@shipping.action(book_pickup, transactional=True)
async def add_pickup(cmd: Place, ctx: TxContext) -> Pickup:
    pickup = Pickup(id=ctx.idempotency_key, carrier=await carrier_for(cmd, ctx))
    await ctx.tx.execute(
        "INSERT INTO pickups (id, run_id, address, country) VALUES ($1, $2, $3, $4)",
        pickup.id,
        ctx.run_id,
        cmd.address,
        cmd.country,
    )
    return pickup


@shipping.compensation(book_pickup, transactional=True)
async def remove_pickup(cmd: Place, pickup: Pickup, ctx: TxContext) -> None:
    await ctx.tx.execute("DELETE FROM pickups WHERE id = $1", pickup.id)


app = App(sagas=[place_order_choreographed], participants=[shipping])
