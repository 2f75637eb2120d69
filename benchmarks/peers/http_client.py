"""The client process of Restate and of DBOS. Its arguments are the URLs that take orders, which it uses in turn."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from benchmarks import load
from benchmarks.orders import Order, Outcome


@asynccontextmanager
async def connect(urls: list[str]) -> AsyncIterator[load.Place]:
    # Connections outlast the other contestants' rounds.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=600)
    async with aiohttp.ClientSession(connector=connector, headers={"content-type": "application/json"}) as session:

        async def place(order: Order) -> Outcome:
            async with session.post(urls[order.number % len(urls)], data=order.model_dump_json()) as response:
                if not response.ok:
                    raise load.WrongResult(f"Order {order.number} got {response.status}: {await response.text()}")
                return Outcome(**await response.json())

        yield place


if __name__ == "__main__":
    load.serve(connect(sys.argv[1:]))
