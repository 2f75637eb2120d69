"""The load: seeded orders of every kind, each followed to its end as a careful caller would."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sagaflow import Client, Handle, NotFound, Refused, Run, Saga, Status, Unavailable, WaitTimeout
from workers.contracts import Order, Place, Reserve, Wholesale, approval
from workers.gateway import DECLINED_CARD
from workers.orders import place_order, place_order_choreographed, place_scarce_order
from workers.wholesale import NEEDS_APPROVAL, place_wholesale_order

T = TypeVar("T")

PRICE = 1000
"""Of everything in trail.sql."""


@dataclass
class Customer:
    id: str
    saga: Saga[Any, Any]
    order: Order | Wholesale
    fails_with: set[str | None]
    """The codes that it may end with. None is success."""
    lock: str | None = None
    approves: bool | None = None
    cancels_after: float | None = None
    began: float = 0
    ended: float = math.inf
    run: Run[Any, Any] | None = None
    stops: list[Run[Any, Any]] = field(default_factory=list)

    @property
    def lines(self) -> Sequence[Order | Reserve]:
        return self.order.lines if isinstance(self.order, Wholesale) else [self.order]


def customer(seed: int, number: int) -> Customer:
    dice, id = random.Random(f"{seed}/{number}"), f"order-{number}"
    trouble = dice.choices([None, "out_of_stock", "declined", "no_carrier"], [85, 5, 5, 5])[0]
    saga: Any = dice.choices(
        [place_order, place_order_choreographed, place_scarce_order, place_wholesale_order], [48, 40, 4, 8]
    )[0]
    card, email = DECLINED_CARD if trouble == "declined" else "card_ok", f"buyer{dice.randrange(100)}@example.com"
    to = Place(address=f"{number} High Street", country="AQ" if trouble == "no_carrier" else "GB")
    lines = [Reserve(sku=f"common-{n}", quantity=dice.randint(1, 25)) for n in dice.sample(range(500), 3)]
    if trouble == "out_of_stock":
        lines[0].sku = "teapot"
    if saga is place_wholesale_order:
        basket = Wholesale(email=email, lines=lines, card=card, to=to, grace=dice.random())
        made = Customer(id, saga, basket, {trouble}, lock=email)
        if trouble != "out_of_stock" and sum(line.quantity for line in lines) * PRICE > NEEDS_APPROVAL:
            made.approves = dice.random() < 0.8
            made.fails_with = {trouble if made.approves else "rejected"}
    else:
        is_rare = saga is place_scarce_order and trouble != "out_of_stock"
        line = Reserve(sku=f"rare-{dice.randrange(200)}", quantity=1) if is_rare else lines[0]
        made = Customer(id, saga, Order(email=email, card=card, **line.model_dump(), **to.model_dump()), {trouble})
        if is_rare:
            made.lock, made.fails_with = line.sku, {trouble, "out_of_stock"}
    if dice.random() < 0.03:
        made.cancels_after, made.fails_with = dice.random() / 2, made.fails_with | {"cancelled"}
    return made


class Crowd:
    """Keeps `size` orders in flight."""

    def __init__(self, client: Client, seed: int) -> None:
        self.everyone: list[Customer] = []
        self.waiting: dict[str, Customer] = {}
        self.size = 0
        self._client, self._seed = client, seed

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                while len(self.waiting) < self.size:
                    self.everyone.append(new := customer(self._seed, len(self.everyone)))
                    self.waiting[new.id] = new
                    group.create_task(self._serve(new))
                await asyncio.sleep(0.05)

    async def _serve(self, who: Customer) -> None:
        who.began = time.time()
        handle = await self._start(who)
        async with asyncio.TaskGroup() as group:
            errands = [group.create_task(self._meddle(who))] if who.cancels_after or who.approves is not None else []
            run = await self._follow(who, handle)
            for errand in errands:
                errand.cancel()
        who.run, who.ended = run, time.time()
        del self.waiting[who.id]

    async def _start(self, who: Customer) -> Handle[Any, Any]:
        return await insist(lambda: self._client.start(who.saga, who.order, id=who.id))

    async def _follow(self, who: Customer, handle: Handle[Any, Any]) -> Run[Any, Any] | None:
        while (run := await handle.wait()).status is Status.STOPPED:
            who.stops.append(run)
            await _act(lambda: handle.act("retry", stop=who.stops[-1].stops))
        return run

    async def _meddle(self, who: Customer) -> None:
        if who.approves is not None:
            await self._signal(who, who.approves)
        if who.cancels_after:
            await asyncio.sleep(who.cancels_after)
            await self._cancel(who)

    async def _signal(self, who: Customer, verdict: bool) -> bool:
        return await _act(lambda: self._client.handle(who.saga, who.id).signal(approval, verdict))

    async def _cancel(self, who: Customer) -> bool:
        return await _act(self._client.handle(who.saga, who.id).cancel)


async def _act(action: Callable[[], Awaitable[object]]) -> bool:
    """Return whether it was accepted."""
    try:
        await insist(action)
    except Refused:
        return False  # The run has moved past it.
    return True


async def insist(request: Callable[[], Awaitable[T]]) -> T:
    """Every request is safe to repeat."""
    while True:
        try:
            return await request()
        except (Unavailable, WaitTimeout, NotFound):
            await asyncio.sleep(0.5)
