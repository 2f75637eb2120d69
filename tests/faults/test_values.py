"""Values and errors that are huge, deep or odd, on their way through both servers."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any
from uuid import UUID

import pytest
from pydantic import BaseModel

from sagaflow import Failed, InvalidInput, Participant, Retry, Saga, Step
from sagaflow.core.protocol.limits import MAX_TEXT
from tests.site import B, Order, Shop, saga

pytestmark = pytest.mark.both_modes


class Box(BaseModel):
    anything: Any = None
    ratio: float = 0.0
    money: Decimal = Decimal(0)
    blob: bytes = b""
    at: datetime | None = None
    lasts: timedelta | None = None
    by_id: dict[UUID, frozenset[int]] = {}


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


CARRIED = [
    Box(anything={"\0": "\0", "": None, "\\u0000": ["\uffff", "\U0010ffff", {"none": None}]}),
    Box(anything=[2**63, -(10**400), 1.0, 1e308, 5e-324, 0.1 + 0.2, True, "NaN"], ratio=-0.0),
    Box(anything=nested(60)),
    Box(money=Decimal("1.10"), blob=b"\0", by_id={UUID(int=1): frozenset({1})}),
    Box(at=datetime(1, 1, 1, 0, 0, 0, 1, UTC), lasts=timedelta(microseconds=-1)),
    Box(anything={1: (2, Decimal("0.10"), UUID(int=1))}, blob=b"\xff"),
]
REFUSED = [
    Box(anything="\ud800"),
    Box(anything=[Order()]),
    Box(anything=nested(10_000)),
    Box(anything="x" * (17 << 20)),
    Box(ratio=float("nan")),
]


async def test_value_arrives_equal_or_is_refused_and_a_refused_result_is_not_taken_for_never_ran(site, mode):
    post, seen, undone = Participant("post"), {}, []
    first, second = Step("post.first", Box, Box), Step("post.second", Box, Box, keep="harmless")
    post.compensation(first)(lambda cmd, result, ctx: undone.append(ctx.run_id))

    @post.action(first)
    async def make(cmd, ctx):
        return REFUSED[cmd.anything] if isinstance(cmd.anything, int) else cmd

    @post.action(second)
    async def take(cmd, ctx):
        seen[ctx.run_id] = cmd
        return cmd

    parcel = Saga("parcel", Box, mode=mode).step(first).step(second, lambda run: run[first])
    await site.run(parcel, post)
    for box in REFUSED:
        with pytest.raises(InvalidInput, match="cannot be sent"):
            await site.client.start(parcel, box)
    for run in await asyncio.gather(*(site.finish(parcel, Box(anything=n)) for n in range(len(REFUSED)))):
        assert (run.status, run.reason, run.steps[0].status) == ("stopped", "unknown", "unknown")
        assert "cannot be sent" in run.failure.message
    for box in CARRIED:
        handle = await site.client.start(parcel, box)
        run = await handle.wait(20)
        await site.record_of(handle)
        stored = await site.client.handle(parcel, handle.id).status()
        # Equality would let 1.0 pass for 1, and 0.0 for -0.0.
        for arrived in (seen[run.id], run.input, run[second], stored[second]):
            assert arrived == box and repr((arrived.ratio, arrived.money)) == repr((box.ratio, box.money))
            assert (repr(arrived.anything), arrived.model_fields_set) == (repr(box.anything), box.model_fields_set)
    assert (len(seen), undone, await site.depth(site.topology.dead)) == (len(CARRIED), [], 0)


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


async def test_any_error_is_recorded_in_short_and_holds_up_no_other_run(site):
    shop, order = Shop(), saga(steps=[B], retry=Retry(attempts=1))
    errors = [
        (OSError("\0\ud800" + "x" * 10**6), "stopped", "OSError: \0\\ud800xx"),
        (Unprintable(), "stopped", "its text cannot be read"),
        (Failed("no", code="\0\ud800" + "x" * 10**6), "compensated", "no"),
    ]

    def fail(cmd, ctx):
        if cmd.n < len(errors):
            raise errors[cmd.n][0]

    shop.on["b"] = fail
    await site.run(order, shop)
    *handles, healthy = await asyncio.gather(*(site.client.start(order, Order(n=n)) for n in range(len(errors) + 1)))
    assert (await healthy.wait(20)).status == "completed"
    for handle, (_, status, text) in zip(handles, errors, strict=True):
        failure = (await site.record_of(handle, status)).failure
        assert text in failure.message and max(len(failure.message), len(failure.code)) <= MAX_TEXT
