"""One app on virtual time, driven as a client and a person would drive it."""

import asyncio
import itertools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Self, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sagaflow.client.client import Client
from sagaflow.client.handle import Handle
from sagaflow.client.rpc import PendingRequest, RpcClient
from sagaflow.client.sync import SyncClient
from sagaflow.core.definition.app import App
from sagaflow.core.definition.run_view import Run
from sagaflow.core.protocol.errors import NotFound, WaitTimeout
from sagaflow.core.protocol.limits import Duration, seconds
from sagaflow.core.protocol.messages import Answer, Start, Verb
from sagaflow.testing.simulator.broker import Delivery
from sagaflow.testing.world import World

In = TypeVar("In")

MOST_WAKES = 20_000
"""A wait with no timeout gives up after this many, since a step may be retried for ever."""


class Harness(World, Client):
    """`async with Harness(app) as h:` runs the app's real handlers with no servers.

    Every method returns once nothing more can happen at the present moment. Time passes only in `advance`, and in
    a handle's `wait`, which skips ahead until the run is final or stopped.

    database_url: a PostgreSQL database for handlers whose SQL needs one. The default is SQLite, in memory.
    now: when virtual time starts. The default is the real time.
    patience: handlers take no virtual time, but one that takes this many real seconds is left running.
    """

    def __init__(
        self, app: App, *, database_url: str | None = None, now: datetime | None = None, patience: float = 5
    ) -> None:
        World.__init__(self, app, database_url=database_url, now=now)
        self._use_rpc(_HarnessRpcClient(self))
        self._patience = patience
        self._driving = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def serving(self, client: SyncClient) -> AbstractContextManager[None]:
        """During this block, that client's calls come to the harness. The code that makes them must be on a thread."""
        return client._served_by(self)

    async def advance(self, duration: Duration = 0) -> None:
        """Let that much virtual time pass. Retries, resends and deadlines happen at their own moments."""
        await self._drive(lambda: False, seconds("The time to advance by", duration, zero=True))

    async def retry(self, run: Handle[In], *, input: Any = None, step: str | None = None) -> Run[In]:
        """Resume a stopped run, and return it as it stands once nothing more can happen at this moment."""
        return await self._act(run, Verb.RETRY, input=_as_given(input), step=step)

    async def settle(self, run: Handle[In]) -> Run[In]:
        return await self._act(run, Verb.SETTLE)

    async def cancel(self, run: Handle[In]) -> Run[In]:
        return await self._act(run, Verb.CANCEL)

    async def abandon(self, run: Handle[In]) -> Run[In]:
        return await self._act(run, Verb.ABANDON)

    async def resolve(self, run: Handle[In], *, done: bool, result: Any = None, step: str | None = None) -> Run[In]:
        """State what became of the step whose outcome is unknown. The run stays stopped until `retry` or `cancel`."""
        if state := self._history.runs.get(run.id):
            self._auditor.truth.guesses.update((run.id, name) for name in state.head.ended if step in (None, name))
        return await self._act(run, Verb.RESOLVE, done=done, step=step, result=_as_given(result))

    def check_promises(self) -> None:
        """Raise `AssertionError` if a run, as it stands now, disagrees with what the handlers really did.

        A step that the test has resolved is left out, because the test may have said what is not true.
        """
        __tracebackhide__ = True
        if problem := next(self._auditor.at_any_time(), None):
            raise AssertionError(problem)

    async def _act(self, run: Handle[In], verb: Verb, **details: Any) -> Run[In]:
        before = await run.status()
        await run.act(verb, stop=before.stops if before.reason else None, by="the test", **details)
        return await run.status()

    async def _drive(self, until: Callable[[], bool], limit: float | None) -> None:
        async with self._driving:
            end = math.inf if limit is None else self._cluster.now + limit
            await self._worker.wait(self._patience)
            for _ in range(MOST_WAKES) if limit is None else itertools.count():
                await self._run_moment()
                if until() or self._cluster.now >= end:
                    return
                if (at := min(await self._cluster.next_wake(self._cluster.now) or math.inf, end)) == math.inf:
                    break
                self._cluster.now = at
            raise WaitTimeout(f"The run is still not final or stopped at {self.now}, and waiting will not change that.")

    async def _run_moment(self) -> None:
        """Messages come before timers, so a reply that is waiting is never late."""
        for execution in self._worker.dispatcher.to_keep_alive():
            await execution.keep_alive()
        for _ in range(MOST_WAKES):
            while self._broker.ready:
                await self._deliver(self._broker.ready.popleft())
            await self._wake()
            if not self._broker.ready:
                return
        raise WaitTimeout("A step is retried for ever with no delay, so time cannot pass. Give its Retry a delay.")

    async def _work_on(self, delivery: Delivery) -> None:
        await asyncio.wait([self._worker.take(delivery)], timeout=self._patience)
        self._worker.raise_error()

    def _on_answer(self, answer: Answer) -> None:
        self._rpc.on_answer(answer)


def _as_given(value: Any) -> Any:
    return value if isinstance(value, BaseModel) else to_jsonable_python(value, by_alias=True)


class _HarnessRpcClient(RpcClient):
    def __init__(self, harness: Harness) -> None:
        super().__init__(harness._cluster.resources.namespace)
        self._harness = harness

    async def check_saga(self, saga: str) -> bool:
        if saga not in (known := self._harness._app.sagas):
            raise NotFound(f'The app has no saga "{saga}". It has: {", ".join(known) or "none"}.')
        return False  # The orchestrator passes the start of a choreographed saga on to its first participant.

    async def send(self, pending: PendingRequest) -> None:
        message = pending.message
        await self.check_saga(message.saga)
        if isinstance(message, Start) and (message.version or 0) > max(self._harness._app.sagas[message.saga]):
            raise NotFound(f'The app has no version {message.version} of saga "{message.saga}". Add it.')
        self._harness._broker.accept(pending.message)

    async def pause(self, looks: int) -> None:
        """Skip to the next moment at which something happens."""
        if looks > MOST_WAKES:
            raise WaitTimeout(f"The run has not changed by {self._harness.now}, and waiting will not change that.")
        cluster, since = self._harness._cluster, self._harness._cluster.now
        await self._harness._drive(lambda: cluster.now > since, None)

    async def send_receipt(self, receipt: Start) -> None:
        self._harness._broker.accept(receipt)

    async def wait(self, pending: PendingRequest, until: Callable[[], bool], timeout: float | None) -> bool:
        if pending.ask_again:
            pending.ask_again = False
            await self.send(pending)
        await self._harness._drive(until, timeout)
        pending.check()
        return until()
