"""The load loop of every contestant's client. The peers' environment imports this too."""

import asyncio
import itertools
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

import uvloop

from benchmarks.orders import Order, Outcome, expected_outcome

IN_FLIGHT = 400
PATIENCE = 120

Place = Callable[[Order], Awaitable[Outcome]]


class WrongResult(Exception):
    """A figure would mean nothing, because the work was not done as it should be."""


class Load(NamedTuple):
    seconds: float
    latencies: list[float]

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


async def keep_busy(
    work: Callable[[int], Awaitable[object]], numbers: Iterator[int], seconds: float, in_flight: int
) -> Load:
    """Begin work for `seconds`. The clock runs until the last piece has ended, so that all work is paid for."""
    latencies, began = list[float](), time.perf_counter()

    async def take_turns() -> None:
        for number in numbers:
            asked = time.perf_counter()
            await work(number)
            latencies.append((now := time.perf_counter()) - asked)
            if now - began >= seconds:
                return

    try:
        await asyncio.wait_for(asyncio.gather(*(take_turns() for _ in range(in_flight))), seconds + PATIENCE)
    except TimeoutError:
        raise WrongResult(f"Some work had not ended after {PATIENCE} s. {len(latencies):,} pieces had.") from None
    return Load(time.perf_counter() - began, latencies)


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what} is {found}, and not {expected}.")


def check(number: int, outcome: Outcome) -> None:
    expect(f"The outcome of order {number}", outcome, expected_outcome(number))


def serve(connection: AbstractAsyncContextManager[Place]) -> None:
    """Answer each line `[seconds, in_flight]` of standard input with the `Load` of such a round."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.

    async def run_rounds() -> None:
        numbers = itertools.count()
        async with connection as place:

            async def place_and_check(number: int) -> None:
                check(number, await place(Order(number=number)))

            print('"ready"', flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                load = await keep_busy(place_and_check, numbers, *json.loads(line))
                print(json.dumps(load), file=answers, flush=True)

    uvloop.run(run_rounds())
