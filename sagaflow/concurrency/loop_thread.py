"""Calling async code from threads that have no event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def call_on(loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[T]]) -> T:
    """Block until the work has been done on that loop, which another thread runs."""

    async def run() -> T:
        return await work()

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # If Ctrl-C interrupted the wait, this cancels the coroutine too.


class LoopThread:
    """An event loop and the thread that runs it. It works only in the process that created it."""

    def __init__(self, name: str, at_close: Callable[[], Awaitable[object]]) -> None:
        self._closed = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()

        async def run_until_closed() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._closed.wait()
            await at_close()

        self._thread = threading.Thread(target=lambda: asyncio.run(run_until_closed()), name=name, daemon=True)
        self._thread.start()
        self.loop = started.result()

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()
