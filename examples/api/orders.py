"""The service's table, its saga, and the participant that updates the table through the service's own sessions."""

import os
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sagaflow import App, Context, Failed, Participant, Saga, Step, TxContext
from sagaflow.sqlalchemy import sqlalchemy

engine = create_async_engine(make_url(os.environ["ORDERS_DATABASE_URL"]).set(drivername="postgresql+asyncpg"))
sessions = async_sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class OrderRow(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]
    state: Mapped[str] = mapped_column(default="pending")


async def create_tables(tx: Any) -> None:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)


class Order(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    cents: int = Field(gt=0, lt=2**31)


reject = Step("orders.reject", Order)
screen = Step("orders.screen", Order, keep="it only looks")
approve = Step("orders.approve", Order, irreversible="the customer is told")
review_order = Saga("review_order", Order).on_rollback(reject).step(screen).step(approve)

orders = Participant("orders", db=sqlalchemy(sessions), setup=create_tables)


@orders.action(screen)
async def screen_order(order: Order, ctx: Context) -> None:
    if order.cents > 100_000:
        raise Failed("over the credit limit", code="credit")


@orders.action(approve, transactional=True)
async def approve_order(order: Order, ctx: TxContext[None, AsyncSession]) -> None:
    (await ctx.tx.get_one(OrderRow, order.id)).state = "approved"


@orders.compensation(reject, transactional=True)
async def reject_order(order: Order, result: None, ctx: TxContext[None, AsyncSession]) -> None:
    (await ctx.tx.get_one(OrderRow, order.id)).state = "rejected"


app = App(sagas=[review_order], participants=[orders])
