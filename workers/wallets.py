"""Customers' store credit. Run it with `sagaflow worker workers.wallets:app`.

A deposit is PENDING while its saga can still roll back, and only COMPLETED ones can be spent.
"""

from typing import Any

from sagaflow import App, Failed, Participant, TryAgain, TxContext
from workers.contracts import Credit, Deposit, complete_deposit, open_deposit, spend


async def create_tables(tx: Any) -> None:
    await tx.execute("CREATE TABLE IF NOT EXISTS wallets (email text PRIMARY KEY, spent bigint NOT NULL)")
    await tx.execute(
        """CREATE TABLE IF NOT EXISTS deposits (
            id     text PRIMARY KEY,
            email  text NOT NULL,
            cents  integer NOT NULL,
            status text NOT NULL
        )"""
    )


wallets = Participant("wallets", setup=create_tables)


@wallets.action(open_deposit, transactional=True)
async def add_pending(cmd: Credit, ctx: TxContext) -> Deposit:
    deposit = Deposit(id=ctx.idempotency_key)
    await ctx.tx.execute(
        "INSERT INTO deposits (id, email, cents, status) VALUES ($1, $2, $3, 'PENDING')",
        deposit.id,
        cmd.email,
        cmd.cents,
    )
    return deposit


@wallets.compensation(open_deposit, transactional=True)
async def remove_deposit(cmd: Credit, deposit: Deposit, ctx: TxContext) -> None:
    await ctx.tx.execute("DELETE FROM deposits WHERE id = $1", deposit.id)


@wallets.action(complete_deposit, transactional=True)
async def mark_completed(deposit: Deposit, ctx: TxContext) -> None:
    await ctx.tx.execute("UPDATE deposits SET status = 'COMPLETED' WHERE id = $1", deposit.id)


@wallets.action(spend, transactional=True)
async def take_credit(cmd: Credit, ctx: TxContext) -> None:
    # Writing first locks the wallet's row against other spenders. Raising takes the write back.
    spent = await ctx.tx.fetchval(
        """INSERT INTO wallets (email, spent) VALUES ($1, $2)
        ON CONFLICT (email) DO UPDATE SET spent = wallets.spent + $2 RETURNING spent""",
        cmd.email,
        cmd.cents,
    )
    rows = await ctx.tx.fetch("SELECT status, sum(cents) FROM deposits WHERE email = $1 GROUP BY status", cmd.email)
    deposited = {row[0]: row[1] for row in rows}
    if spent > sum(deposited.values()):
        raise Failed("the wallet holds too little", code="no_credit")
    if spent > deposited.get("COMPLETED", 0):
        raise TryAgain("a deposit that would cover this is pending")


app = App(participants=[wallets])
