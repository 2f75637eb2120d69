"""What a fault is given, and how it shows that it has struck."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import NamedTuple

from chaos.stage import Stage

CONFIRM_SECONDS = 60.0
"""In a storm, other faults can keep a target out of reach for a long time."""


class Blow(NamedTuple):
    stage: Stage
    target: str
    seconds: float


class Dud(Exception):
    """The fault did not do what it says, so the soak has not tested it."""


async def confirm(attempt: Callable[[], Awaitable[object]], otherwise: str) -> None:
    """Repeat the attempt until it gives a true value. It must take some time when it does not."""
    give_up = monotonic() + CONFIRM_SECONDS
    while not await attempt():
        if monotonic() > give_up:
            raise Dud(otherwise)
