"""Celery's client process. It reads all results from one queue, since `AsyncResult.get` blocks on one at a time."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from kombu import Queue

from benchmarks import load
from benchmarks.orders import STEP_NAMES, Order, Outcome
from benchmarks.peers.celery_app import act, app, send
from benchmarks.peers.handlers import Json


@asynccontextmanager
async def connect() -> AsyncIterator[load.Place]:
    loop, waiting = asyncio.get_running_loop(), dict[str, asyncio.Future[Json]]()
    connection, results = app.connection_for_read(), Queue(f"{app.conf.task_default_queue}.results", exclusive=True)

    def receive(body: Json, message: Any) -> None:
        loop.call_soon_threadsafe(waiting.pop(body["task_id"]).set_result, body)

    def listen() -> None:
        while True:
            connection.drain_events()

    async def place(order: Order) -> Outcome:
        answer = waiting[str(order.number)] = loop.create_future()
        send(act, STEP_NAMES, {"status": "completed"}, order.model_dump(), results.name)
        if (body := await answer)["status"] != "SUCCESS":
            raise load.WrongResult(f"The chain of order {order.number} failed: {body}")
        return Outcome(**body["result"])

    connection.Consumer([results], callbacks=[receive], no_ack=True, accept=["json"]).consume()
    threading.Thread(target=listen, daemon=True).start()
    yield place


if __name__ == "__main__":
    load.serve(connect())
