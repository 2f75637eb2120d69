"""Running code that may raise anything, or cancel its own task, with no harm to the task that waits for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TypeVar

T = TypeVar("T")


class Aborted(Exception):
    """Carries any exception as an ordinary one, so that no code on its way mistakes it for a signal or an outage."""

    def __init__(self, error: BaseException) -> None:
        super().__init__()
        self.error = error


async def contained(work: Callable[[], Awaitable[T]], context: Context) -> T:
    """Do the work in a task of its own. Whatever it raises comes as `Aborted`, unless the caller was cancelled."""

    async def run() -> T | Aborted:
        try:
            return await work()
        except BaseException as error:  # A task that raised SystemExit or KeyboardInterrupt would stop the event loop.
            return Aborted(error)

    try:
        result = await asyncio.create_task(run(), context=context)
    except asyncio.CancelledError as error:
        result = Aborted(error)
    if not isinstance(result, Aborted):
        return result
    caller = asyncio.current_task()
    if isinstance(result.error, asyncio.CancelledError) and caller and caller.cancelling():
        raise result.error
    raise result
