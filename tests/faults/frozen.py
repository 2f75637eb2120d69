"""A worker whose steps a and b wait for the file named by RESUME. With BLOCK set, they block its event loop."""

import asyncio
import os
import time
from pathlib import Path

from sagaflow import App, Retry
from sagaflow.core.inbox import leases
from tests.site import A, B, C, Receipt, Shop, saga

sagas = [
    saga(mode, [first, C], mode=mode, retry=Retry(attempts=1))
    for mode, first in (("orchestrated", A), ("choreographed", B))
]
shop = Shop(transactional=bool(os.environ.get("TRANSACTIONAL")))
app = App(sagas=sagas, participants=[shop.participant])
stalled = []


def is_resumed():
    return Path(os.environ["RESUME"]).exists()


async def stall(cmd, ctx):
    ctx.log.info("stalled", key=ctx.idempotency_key)
    stalled.append(ctx.run_id)
    while not is_resumed():
        if os.environ.get("BLOCK") and len(stalled) == len(sagas):
            time.sleep(0.02)  # noqa: ASYNC251
        else:
            await asyncio.sleep(0.02)
    ctx.log.info("resumed")
    return Receipt(n=cmd.n, text="late")


shop.on.update(a=stall, b=stall)
if "RESUME" in os.environ:
    leases.LEASE = 1.0
