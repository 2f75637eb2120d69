"""The ledger workload through SQLAlchemy's async sessions. Run as a program, it is a client that needs no sagaflow."""

import os
from contextlib import nullcontext

from sqlalchemy import column, make_url, table, update
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

from benchmarks import load
from benchmarks.orders import ROWS, Order, Outcome, bookings, expected_outcome
from benchmarks.workloads import STEPS, Done, order, result_of
from sagaflow import App, Participant, Step, TxContext
from sagaflow.process.environment import CONNECTIONS
from sagaflow.sqlalchemy import sqlalchemy

url = make_url(os.environ["SAGAFLOW_DATABASE_URL"]).set(drivername="postgresql+asyncpg")
sessions = async_sessionmaker(create_async_engine(url, pool_size=CONNECTIONS))
bookkeeper = Participant("bench", db=sqlalchemy(sessions))
ledger = table("ledger", column("id"), column("n"))


async def book(cmd: Order, session: AsyncSession) -> None:
    await session.execute(update(ledger).where(ledger.c.id == cmd.number % ROWS).values(n=ledger.c.n + 1))


def register(step: Step[Order, Done]) -> None:
    @bookkeeper.action(step, transactional=True)
    async def do(cmd: Order, ctx: TxContext[None, AsyncSession]) -> Done:
        done = result_of(step, cmd)
        await book(cmd, ctx.tx)
        return done

    @bookkeeper.compensation(step, transactional=True)
    async def undo(cmd: Order, done: Done, ctx: TxContext[None, AsyncSession]) -> None:
        await book(cmd, ctx.tx)


for each in STEPS:
    register(each)

app = App(sagas=[order], participants=[bookkeeper])


async def book_directly(placed: Order) -> Outcome:
    """The transactions of one order, and nothing else."""
    for _ in range(bookings(placed.number)):
        async with sessions.begin() as session:
            await book(placed, session)
    return expected_outcome(placed.number)


if __name__ == "__main__":
    load.serve(nullcontext(book_directly))
