"""Customers who live through a rewind. They never retry a stop, and afterwards they behave awkwardly."""

import asyncio
import random
import time
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any

from chaos.customers import Crowd, Customer, insist
from sagaflow import Client, Handle, Run

ATTENTION = 20.0
"""How long a caller waits for anything. A run that has lost its signal would otherwise be waited for without end."""
LONGEST_THOUGHT = 3.0


class AwkwardCrowd(Crowd):
    def __init__(self, client: Client, seed: int) -> None:
        super().__init__(client, seed)
        self._signalled_at: dict[str, float] = {}
        self._given_up: set[str] = set()

    async def repeat_starts(self, since: float) -> int:
        """Place again the orders that were placed since then, and return how many there were."""
        return await _count(self._start(who) for who in self.everyone if who.began >= since)

    async def change_minds(self, since: float) -> int:
        """Send the opposite of about half of the approvals that were sent since then. Return how many were accepted."""
        return await _count(
            self._signal(who, not who.approves)
            for who in self.everyone
            if self._signalled_at.get(who.id, 0) >= since and self._dice(who, "fickle").random() < 0.5
        )

    async def approve_again(self, ids: set[str]) -> int:
        return await _count(
            self._signal(who, who.approves) for who in self.everyone if who.id in ids and who.approves is not None
        )

    async def give_up(self, ids: set[str]) -> int:
        """Cancel each order once, however often it is named."""
        new = ids - self._given_up
        self._given_up |= new
        return await _count(self._cancel(who) for who in self.everyone if who.id in new)

    async def _follow(self, who: Customer, handle: Handle[Any, Any]) -> Run[Any, Any] | None:
        with suppress(TimeoutError):
            return await asyncio.wait_for(insist(handle.wait), ATTENTION)
        return None

    async def _meddle(self, who: Customer) -> None:
        if who.approves is not None:  # The delay leaves some runs waiting at the point that the database goes back to.
            await asyncio.sleep(self._dice(who, "thought").uniform(0, LONGEST_THOUGHT))
            self._signalled_at[who.id] = time.time()
        await super()._meddle(who)

    def _dice(self, who: Customer, purpose: str) -> random.Random:
        return random.Random(f"{self._seed}/{who.id}/{purpose}")


async def _count(requests: Iterable[Awaitable[object]]) -> int:
    """Make them all at once, and return how many were accepted in time."""

    async def make(request: Awaitable[object]) -> bool:
        with suppress(TimeoutError):
            return bool(await asyncio.wait_for(request, ATTENTION))
        return False

    return sum(await asyncio.gather(*map(make, requests)))
