"""Faults of the connections that pass through the proxies."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain

from chaos.faults.blow import Blow, confirm
from chaos.proxy import Proxy
from chaos.waiting import until

TO_BROKER, TO_DATABASE = "to the broker", "to PostgreSQL"


def _proxies(blow: Blow) -> list[Proxy]:
    return [*chain(*blow.stage.broker_proxies.values())] if blow.target == TO_BROKER else [blow.stage.database_proxy]


@asynccontextmanager
async def cut_connections(blow: Blow) -> AsyncIterator[None]:
    for proxy in _proxies(blow):
        proxy.cut()
    yield


@asynccontextmanager
async def freeze_connections(blow: Blow) -> AsyncIterator[None]:
    proxies = _proxies(blow)
    for proxy in proxies:
        proxy.freeze()
    await asyncio.sleep(blow.seconds)
    for proxy in proxies:
        proxy.thaw()
    yield


@asynccontextmanager
async def silence_connections(blow: Blow) -> AsyncIterator[None]:
    """They stay silent for good. The fault's length is only the time for which no other fault may cut them."""
    proxy = blow.stage.database_proxy

    async def silence() -> bool:
        lost = proxy.lost
        proxy.silence()
        return await until(lambda: proxy.lost > lost, 1)

    await confirm(silence, "nothing was sent on the silent connections")
    yield
    await asyncio.sleep(blow.seconds)
