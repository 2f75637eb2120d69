"""POST writes an order and starts its saga in one transaction. It needs no broker, so it works while that is down."""

from fastapi import FastAPI, HTTPException
from sqlalchemy.exc import IntegrityError

from examples.api.orders import Order, OrderRow, review_order, sessions
from sagaflow import Client

api = FastAPI()
client = Client()


@api.post("/orders", status_code=202)
async def place(order: Order) -> dict[str, str]:
    try:
        async with sessions.begin() as session:
            session.add(OrderRow(id=order.id, cents=order.cents))
            await client.start(review_order, order, id=f"order-{order.id}", tx=session)
    except IntegrityError:
        raise HTTPException(409, "That order has been placed already.") from None
    return {"id": order.id, "state": "pending"}


@api.get("/orders/{id}")
async def report(id: str) -> dict[str, str]:
    async with sessions() as session:
        if (row := await session.get(OrderRow, id)) is None:
            raise HTTPException(404, "There is no such order.")
        return {"id": row.id, "state": row.state}
