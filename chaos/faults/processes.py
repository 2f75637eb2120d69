"""Faults of workers and orchestrators."""

import asyncio
import re
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from chaos.faults.blow import Blow, Dud, confirm
from chaos.stage import twin_of
from chaos.waiting import until

YEAR = 365 * 86400
REDELIVERY = re.compile(rb"\x00\x3c\x00\x3c\x11sagaflow-.{16}\x01", re.DOTALL)
"""AMQP's basic.deliver, with sagaflow's consumer tag, any delivery tag, and the flag `redelivered`."""


@asynccontextmanager
async def kill_process(blow: Blow) -> AsyncIterator[None]:
    blow.stage.fleet.check(blow.target)
    blow.stage.fleet.kill(blow.target)
    yield
    await blow.stage.start(blow.target)


@asynccontextmanager
async def pause_process(blow: Blow) -> AsyncIterator[None]:
    blow.stage.fleet.signal(blow.target, signal.SIGSTOP)
    await asyncio.sleep(blow.seconds)
    blow.stage.fleet.signal(blow.target, signal.SIGCONT)
    yield


@asynccontextmanager
async def skew_clock(blow: Blow) -> AsyncIterator[None]:
    """Run the process a year ahead for half of the time, and a year behind for the other half.

    Recovery is timed from when it is first ready, so that it covers the work that is done by a wrong clock.
    """
    try:
        await _restart_skewed(blow, YEAR)
        yield
        await asyncio.sleep(blow.seconds / 2)
        await _restart_skewed(blow, -YEAR)
        await asyncio.sleep(blow.seconds / 2)
    finally:
        await blow.stage.fleet.stop(blow.target)
        await blow.stage.start(blow.target)


async def _restart_skewed(blow: Blow, ahead: int) -> None:
    fleet = blow.stage.fleet
    await fleet.stop(blow.target)
    known = len(fleet.output(blow.target))
    await blow.stage.start(blow.target, (sys.executable, "-m", "chaos.skewed", str(ahead)))
    reported = re.findall(r'"seconds_ahead": ?(-?\d+)', fleet.output(blow.target)[known:])
    if not any(abs(int(seconds) - ahead) < 60 for seconds in reported):
        raise Dud(f"it did not report a clock that is {ahead} s ahead")


@asynccontextmanager
async def drop_channel_and_kill(blow: Blow) -> AsyncIterator[None]:
    """The worker's twin is stopped meanwhile, since the broker would otherwise give the redeliveries to that."""
    stage, twin = blow.stage, twin_of(blow.target)

    async def cut() -> bool:
        with stage.looking_for(REDELIVERY, blow.target) as seen:
            for proxy in stage.broker_proxies[blow.target]:
                proxy.cut()
            return await until(seen.is_set, 3)

    await stage.fleet.stop(twin)
    try:
        await confirm(cut, "nothing was redelivered to it")
        await asyncio.sleep(blow.seconds)
        async with kill_process(blow):
            yield
    finally:
        await stage.start(twin)
