"""The status of orders that customers may cancel. Run it with `sagaflow worker workers.sales:app`.

Two sagas write to one row, so each change names the version that it was decided on.
"""

from typing import Any

from sagaflow import App, Failed, Participant, TryAgain, TxContext
from workers.contracts import Sale, SaleId, approve_sale, cancel_sale, find_pending_sale, open_sale


async def create_tables(tx: Any) -> None:
    await tx.execute(
        "CREATE TABLE IF NOT EXISTS sales (id text PRIMARY KEY, status text NOT NULL, version integer NOT NULL)"
    )


sales = Participant("sales", setup=create_tables)


async def change(sale: Sale, status: str, ctx: TxContext) -> bool:
    """False if another saga has changed the sale since this one read it."""
    statement = "UPDATE sales SET status = $3, version = version + 1 WHERE id = $1 AND version = $2 RETURNING 1"
    return bool(await ctx.tx.fetchval(statement, sale.id, sale.version, status))


@sales.action(open_sale, transactional=True)
async def add_sale(cmd: SaleId, ctx: TxContext) -> Sale:
    await ctx.tx.execute("INSERT INTO sales (id, status, version) VALUES ($1, 'PENDING', 1)", cmd.id)
    return Sale(id=cmd.id, version=1)


@sales.compensation(open_sale, transactional=True)
async def reject(cmd: SaleId, sale: Sale, ctx: TxContext) -> None:
    # A compensation can lose an update too: a cancelled sale stays cancelled.
    await ctx.tx.execute(
        "UPDATE sales SET status = 'REJECTED', version = version + 1 WHERE id = $1 AND status <> 'CANCELLED'", sale.id
    )


@sales.action(find_pending_sale, transactional=True)
async def find_pending(cmd: SaleId, ctx: TxContext) -> Sale:
    row = await ctx.tx.fetchrow("SELECT status, version FROM sales WHERE id = $1", cmd.id)
    if row is None:
        raise TryAgain("the order has not been opened yet")
    status, version = row
    if status != "PENDING":
        raise Failed(f"the order is {status.lower()} already", code="too_late")
    return Sale(id=cmd.id, version=version)


@sales.action(approve_sale, transactional=True)
async def approve(sale: Sale, ctx: TxContext) -> None:
    if not await change(sale, "APPROVED", ctx):
        raise Failed("the order has been cancelled", code="cancelled")


@sales.action(cancel_sale, transactional=True)
async def cancel(sale: Sale, ctx: TxContext) -> None:
    if not await change(sale, "CANCELLED", ctx):
        raise Failed("the order is no longer pending", code="too_late")


app = App(participants=[sales])
