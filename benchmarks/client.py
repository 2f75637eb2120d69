"""sagaflow's client process. Its argument is the name of a saga in `workloads`."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from benchmarks import load, workloads
from sagaflow import Client


@asynccontextmanager
async def connect(saga: str) -> AsyncIterator[load.Place]:
    async with Client() as client:
        yield partial(workloads.place, client, getattr(workloads, saga))


if __name__ == "__main__":
    load.serve(connect(sys.argv[1]))
