"""What a peer's action or compensation does: nothing, or one booking in the ledger."""

import asyncio
import os
import threading
from functools import cache
from typing import Any

import asyncpg
import psycopg

from benchmarks.orders import ROWS

Json = dict[str, Any]

BOOKS = bool(os.environ.get("BENCH_LEDGER"))
DATABASE_URL = os.environ["SAGAFLOW_DATABASE_URL"]
CONNECTIONS = 16
# The key makes a repeat harmless. As one statement, the whole transaction takes one round trip.
BOOK_ONCE = """WITH fresh AS (INSERT INTO booked VALUES ($1) ON CONFLICT DO NOTHING RETURNING key)
    UPDATE ledger SET n = n + 1 FROM fresh WHERE id = $2"""

_thread = threading.local()


async def perform(what: str, order: Json) -> Json:
    if BOOKS:
        await (await _pool()).execute(BOOK_ONCE, *_booking(what, order))
    return {"number": order["number"]}


def perform_blocking(what: str, order: Json) -> Json:
    if BOOKS:
        if not hasattr(_thread, "cursor"):
            _thread.cursor = psycopg.RawCursor(psycopg.connect(DATABASE_URL, autocommit=True))
        _thread.cursor.execute(BOOK_ONCE, _booking(what, order), prepare=True)
    return {"number": order["number"]}


def _booking(what: str, order: Json) -> tuple[str, int]:
    return f"{order['number']}/{what}", order["number"] % ROWS


@cache
def _pool() -> "asyncio.Future[asyncpg.Pool[asyncpg.Record]]":
    async def keep_session(connection: object) -> None:
        """By default the pool spends a round trip on resetting each connection that it gets back."""

    pool = asyncpg.create_pool(DATABASE_URL, min_size=CONNECTIONS, max_size=CONNECTIONS, reset=keep_session)
    return asyncio.ensure_future(pool)
