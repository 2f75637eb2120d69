"""Three services for worker processes, each with a database of its own. An order says where it is to go wrong."""

import os
import signal
from pathlib import Path

import asyncpg
from pydantic import BaseModel

from sagaflow import App, Failed, Participant, Retry, Saga, Step


class Order(BaseModel):
    fails_at: str | None = None
    stumbles_at: str | None = None
    """That handler raises on its first attempt, after its effect."""
    kills_at: str | None = None
    """That handler's process is killed, once, after its effect."""


reserve = Step("stock.reserve", Order)
charge = Step("bank.charge", Order)
ship = Step("post.ship", Order, irreversible="it has left")
place = Saga("place", Order, mode="choreographed", retry=Retry(delay=0.05)).step(reserve).step(charge).pivot(ship)


async def tables(tx):
    columns = "run text, what text, key text UNIQUE, at timestamptz DEFAULT clock_timestamp()"
    await tx.execute(f"CREATE TABLE IF NOT EXISTS effects ({columns})")


async def gateway():
    async with asyncpg.create_pool(os.environ["SAGAFLOW_DATABASE_URL"], min_size=1, max_size=4) as pool:
        yield pool


async def act(what, order, ctx):
    if order.fails_at == what:
        raise Failed("refused", code=what, certain=True)
    if hasattr(ctx, "tx"):  # With no key, so only the inbox keeps it from being there twice.
        await ctx.tx.execute("INSERT INTO effects (run, what) VALUES ($1, $2)", ctx.run_id, what)
    else:
        query = "INSERT INTO effects (run, what, key) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        await ctx.state.execute(query, ctx.run_id, what, ctx.idempotency_key)
    if order.kills_at == what:
        die_once(ctx.run_id)
    if order.stumbles_at == what and ctx.attempt == 1:
        raise OSError("a passing fault")


def die_once(run_id):
    if not (mark := Path(os.environ["DEATHS"], run_id)).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def service(step, *, transactional):
    name, what = step.name.split(".")
    participant = Participant(name, setup=tables, lifespan=None if transactional else gateway)

    @participant.action(step, transactional=transactional)
    async def action(order, ctx):
        await act(what, order, ctx)

    if not step.irreversible:

        @participant.compensation(step, transactional=transactional)
        async def compensation(order, result, ctx):
            await act(f"-{what}", order, ctx)

    return App(sagas=[place], participants=[participant])


stock = service(reserve, transactional=True)
bank = service(charge, transactional=False)
post = service(ship, transactional=True)
orders = App(sagas=[place])
