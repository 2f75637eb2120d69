"""What simulated orchestrators and workers have in common: they take deliveries, and they can pause or die."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from sagaflow.concurrency.tasks import Tasks
from sagaflow.testing.simulator.broker import Broker, Delivery
from sagaflow.testing.simulator.link import Link

T = TypeVar("T")

current_process: ContextVar["Process"] = ContextVar("current_process")
"""The process that is handling a delivery in this task. Code around a handler uses it to pause or kill its worker."""


class Point(Enum):
    """The places, outside handlers, at which a process can be made to die or to pause."""

    BEFORE_WRITE = auto()
    AFTER_WRITE = auto()
    BEFORE_PUBLISH = auto()
    """A process can only die here, because a publish does not wait. To hold it up, give its link trouble."""
    BEFORE_ACK = auto()


@dataclass(eq=False)
class Pause:
    """A task that waits until the caller resumes it."""

    process: "Process"
    subject: object
    _resumed: asyncio.Future[Any]

    def resume(self, answer: object = None) -> None:
        self.process.pauses.remove(self)
        self._resumed.set_result(answer)


class Process(Tasks, ABC):
    """It owns the tasks that work for it. A dead process is never used again, so all that it held in memory is lost."""

    def __init__(self, broker: Broker) -> None:
        super().__init__()
        self.link = Link(broker, self._before_publish)
        self.is_alive = True
        self.dies_at: set[Point] = set()
        """It dies at the first of these that it reaches."""
        self.pauses_at: set[Point] = set()
        """The first task that reaches one of these pauses there, and the set is emptied."""
        self.pauses: list[Pause] = []
        self._broker = broker
        self._error: BaseException | None = None
        self._changed = asyncio.Event()

    @abstractmethod
    async def _handle(self, delivery: Delivery) -> None:
        """Pass the delivery to the runtime. It is acked when this returns."""

    def take(self, delivery: Delivery) -> asyncio.Task[None]:
        """Begin to handle a delivery."""
        self._broker.hand_over(delivery, self)
        return self.spawn(self._take(delivery))

    async def _take(self, delivery: Delivery) -> None:
        current_process.set(self)
        await self._handle(delivery)
        await self.reach(Point.BEFORE_ACK)
        self._broker.ack(delivery, self)

    def drop_channel(self) -> list[Delivery]:
        """The broker takes back the unacked deliveries, while the process goes on working on them."""
        return self._broker.close_channel(self)

    # Pausing and dying

    async def reach(self, point: Point) -> None:
        if point in self.dies_at:
            await self.die()
        if point in self.pauses_at:
            self.pauses_at = set()
            await self.pause(point)

    def _before_publish(self) -> None:
        if Point.BEFORE_PUBLISH in self.dies_at or not self.is_alive:
            self.kill()
            raise asyncio.CancelledError

    async def pause(self, subject: object) -> Any:
        """Hold up the calling task, and return the answer with which it is resumed."""
        self.pauses.append(pause := Pause(self, subject, resumed := asyncio.get_running_loop().create_future()))
        self._changed.set()
        try:
            return await resumed
        finally:
            if pause in self.pauses:  # The runtime has cancelled a handler that was far past its deadline.
                self.pauses.remove(pause)

    async def die(self) -> None:
        """Kill the process from one of its own tasks. This call does not return."""
        self.kill()
        await asyncio.sleep(0)

    def kill(self) -> None:
        """Cancel every task, which rolls back open transactions, and give the unacked deliveries back to the broker."""
        if self.is_alive:
            self.is_alive, self.pauses = False, []
            self.drop_channel()
            for task in self._running:
                task.cancel()

    # Its tasks

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = super().spawn(work)
        if not self.is_alive:
            task.cancel()
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._error = self._error or (None if task.cancelled() else task.exception())
        self._changed.set()

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    async def finish(self) -> None:
        """Wait until it has nothing left to do, or one of its tasks has paused."""
        while self._running and not self.pauses:
            self._changed.clear()
            await self._changed.wait()
        self.raise_error()

    def raise_error(self) -> None:
        """An exception that ended one of its tasks is a bug, which a real process would only log."""
        error, self._error = self._error, None
        if error:
            raise error
