"""The client's handle to one run, with which a caller waits for the run, queries it and acts on it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, cast, overload

from typing_extensions import TypeVar

from sagaflow.client.arguments import ANY_JSON, action, signal_action
from sagaflow.client.rpc import PendingRequest, RpcClient
from sagaflow.core.definition.run_view import Run
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.step import Signal
from sagaflow.core.protocol.errors import InvalidInput, NotFound, Refused, WaitTimeout
from sagaflow.core.protocol.limits import Duration, check_name, seconds
from sagaflow.core.protocol.messages import Action, Start, Verb
from sagaflow.core.protocol.report import Report
from sagaflow.core.protocol.status import AT_REST, FINAL
from sagaflow.core.values.codec import Codec
from sagaflow.process.environment import fresh_id
from sagaflow.store import caller_outbox

In = TypeVar("In")
Value = TypeVar("Value")
Output = TypeVar("Output", default=Any)
T = TypeVar("T")

ANSWER_TIMEOUT = 10.0
RECORD_LAG = 2.0
"""Seconds to wait for the orchestrator to record a choreographed run that another client started.

After this time, the run is assumed not to exist.
"""
RELAY_LAG = 1.0
"""The same for any run, since its start may be in the outbox of a database that the orchestrators cannot see."""
FIRST_PAUSE, LONGEST_PAUSE = 0.04, 0.25
"""Between tries at a run that is not found."""


class Handle(Generic[In, Output]):
    def __init__(self, rpc: RpcClient, saga: Saga[In, Output] | str, id: str) -> None:
        if not isinstance(saga, Saga | str):
            raise InvalidInput(f"{saga!r} is not a saga. Pass the Saga, or its name.")
        self.id = id
        self.saga = check_name("saga", saga) if isinstance(saga, str) else saga.name
        self._codec: Codec[In] = ANY_JSON if isinstance(saga, str) else saga.input
        self._output: Codec[Output] = ANY_JSON if isinstance(saga, str) else saga.result
        self._by_name = isinstance(saga, str)
        self._may_be_choreographed = not isinstance(saga, str) and bool(saga.plan.choreographed)
        self._rpc = rpc
        self._start: PendingRequest | None = None

    @property
    def _is_choreographed(self) -> bool:
        message = self._start and self._start.message
        return isinstance(message, Start) and message.choreographed

    @property
    def _start_report(self) -> Report | None:
        return self._start.answer.run if self._start and self._start.answer else None

    @property
    def _recorder(self) -> str:
        who = "its first participant" if self._is_choreographed else "any orchestrator"
        if self._start and isinstance(self._start.message, Start) and self._start.message.probe:
            return f"{who} (its transaction has not committed, or nothing relays that database)"
        return who

    @property
    def recorded(self) -> bool:
        """False while the `start` call that returned this handle has not been confirmed by an orchestrator."""
        return self._start is None or bool(self._start.answer and not self._start.answer.error)

    @property
    def existed(self) -> bool:
        """Whether the run already existed when the `start` call that returned this handle was handled."""
        return self._start is not None and self._start.existed

    async def wait(self, timeout: Duration | None = None) -> Run[In, Output]:
        """Wait until the run has ended or stopped. A timeout raises `WaitTimeout` and does not affect the run."""
        limit = None if timeout is None else seconds("The timeout", timeout, zero=True)
        start, start_report = self._start, self._start_report
        # The start request is answered when the run first ends or stops. An answer that says "stopped" may be out
        # of date, because the run can have been resumed since.
        if start and (start_report is None or start_report.status in FINAL):
            report = await self._rpc.report(start, limit)
        elif start_report and self._is_choreographed and not await self._has_record(limit):
            report = start_report  # Only an orchestrator can resume the run, and none has a record of it.
        else:
            report = await self._once_recorded(partial(self._wait_for_rest, limit), limit, "query", wait=True)
        if report:
            return self._view(report)
        what = "has not ended or stopped" if self.recorded else f"has not been recorded by {self._recorder}"
        raise WaitTimeout(f'Run "{self.id}" {what} after {limit:g} s. It is not affected: wait again, or look at it.')

    async def _has_record(self, limit: float | None) -> bool:
        pending = await self._prepare("query")
        with suppress(NotFound):
            return (
                await self._wait_for_rest(RECORD_LAG if limit is None else min(limit, RECORD_LAG), pending) is not None
            )
        return False

    async def _wait_for_rest(self, limit: float | None, pending: PendingRequest) -> Report | None:
        pending.ask_again = True
        return await self._rpc.report(pending, limit)

    async def status(self, timeout: Duration = ANSWER_TIMEOUT) -> Run[In, Output]:
        """Return the run's current state, as an orchestrator has recorded it."""
        return self._view(await self._status(timeout))

    async def _status(self, timeout: Duration) -> Report:
        if (report := self._start_report) and report.status in FINAL and self._is_choreographed:
            return report  # The orchestrator's record of a choreographed run may be late or missing.
        return await self._ask(timeout, "query")

    async def watch(self, timeout: Duration = ANSWER_TIMEOUT) -> AsyncIterator[Run[In, Output]]:
        """Yield the run as it is now, and then whenever it has changed, until it is final or stopped.

        It looks at least twice a second, so changes that come close together are seen as one. `timeout` is for
        each look.
        """
        last, looks = None, 0
        while last is None or last.status not in AT_REST:
            if (report := await self._status(timeout)) != last:
                yield self._view(report)
                last, looks = report, 0
            else:
                await self._rpc.pause(looks := looks + 1)

    @overload
    async def cancel(
        self, why: str | None = None, *, by: str | None = None, timeout: Duration = ANSWER_TIMEOUT
    ) -> Run[In, Output]: ...
    @overload
    async def cancel(self, why: str | None = None, *, by: str | None = None, tx: object) -> None: ...
    async def cancel(
        self, why: str | None = None, *, by: str | None = None, timeout: Duration = ANSWER_TIMEOUT, tx: object = None
    ) -> Run[In, Output] | None:
        """Request a rollback and return the run's state just after the request. Call `wait` for the final outcome.

        A run that has passed its pivot (an irreversible step), or has completed, is not changed. Its `cancel`
        attribute is then "refused".

        tx: the caller's own transaction. The request is only written there, and nothing is returned.
        """
        return await self._send(action(Verb.CANCEL, why=why, by=by), timeout, tx)

    @overload
    async def signal(
        self,
        signal: Signal[Value] | str,
        value: Value | None = None,
        *,
        by: str | None = None,
        timeout: Duration = ANSWER_TIMEOUT,
    ) -> Run[In, Output]: ...
    @overload
    async def signal(
        self, signal: Signal[Value] | str, value: Value | None = None, *, by: str | None = None, tx: object
    ) -> None: ...
    async def signal(
        self,
        signal: Signal[Value] | str,
        value: Value | None = None,
        *,
        by: str | None = None,
        timeout: Duration = ANSWER_TIMEOUT,
        tx: object = None,
    ) -> Run[In, Output] | None:
        """Send a signal that the run is waiting for, or will wait for later.

        The first value counts, and may be sent again. Raises `Refused` for another value, or if it comes too late.

        tx: the caller's own transaction. The signal is only written there, and nothing is returned.
        """
        return await self._send(signal_action(signal, value, by=by), timeout, tx)

    async def _send(self, fields: dict[str, Any], timeout: Duration, tx: object) -> Run[In, Output] | None:
        if tx is None:
            return self._view(await self._ask(timeout, "action", **fields))
        await caller_outbox.insert(tx, self._rpc.namespace, self._for_outbox(fields))
        return None

    def _for_outbox(self, fields: dict[str, Any]) -> Action:
        # Processes that were forked from one have the same client, so its own names for requests would repeat.
        own = {"client": None, "request": fresh_id(), "committed": True}
        pending = self._rpc.prepare("action", saga=self.saga, id=self.id, **own, **fields)
        if self._start_report:
            self._start = None  # Its answer may describe a stop that this action ends.
        return cast(Action, pending.message)

    def _view(self, report: Report) -> Run[In, Output]:
        return Run(report, self._codec, self._output)

    async def act(
        self,
        verb: Verb | str,
        *,
        stop: int | None = None,
        step: str | None = None,
        done: bool | None = None,
        result: Any = None,
        input: Any = None,
        why: str | None = None,
        by: str | None = None,
        timeout: Duration = ANSWER_TIMEOUT,
    ) -> Run[In, Output]:
        """Apply an operator's action: "retry", "settle", "cancel", "resolve" or "abandon".

        Raises `Refused` if the action does not apply to the run's current state.

        `stop` is the value of `run.stops` that the caller saw when it chose the action. Retry and resolve require
        it. Resolve also requires `done`, the step's `result` if `done` is True, and `step` if the outcomes of
        several steps are unknown. Retry may have a corrected `input` for a step that is known not to have happened,
        and then needs `step` if there are several.
        """
        fields = action(verb, stop=stop, step=step, done=done, result=result, input=input, why=why, by=by)
        return self._view(await self._ask(timeout, "action", **fields))

    async def _ask(self, timeout: Duration, kind: str, **fields: Any) -> Report:
        limit = seconds("The timeout", timeout)
        if start := self._start:
            # Wait for the answer to the start first, because the id may turn out to belong to a different run.
            async with self._rpc.patience(None, f'{kind} of run "{self.id}"'):
                await self._rpc.wait(start, lambda: start.is_answered, limit)
            if not start.is_answered:
                raise WaitTimeout(
                    f'Run "{self.id}" has not been recorded by {self._recorder} after {limit:g} s, so this {kind} '
                    f'was not sent. Check that one is running for saga "{self.saga}".'
                )
        answer = await self._once_recorded(partial(self._rpc.ask, timeout=limit), limit, kind, **fields)
        if kind == "action":
            self._start = None  # Discard the start's answer, which may describe a stop that this action has ended.
        assert answer.run
        return answer.run

    async def _once_recorded(
        self, ask: Callable[[PendingRequest], Awaitable[T]], limit: float | None, kind: str, **fields: Any
    ) -> T:
        """Send a request, and repeat it for a limited time while the orchestrator's record is missing or behind.

        The caller can know more about the run than the orchestrator does. That records a choreographed run after the
        participants have acted, and a start that was committed with `tx=` after it has been relayed.
        """
        began, limit = time.monotonic(), ANSWER_TIMEOUT if limit is None else limit
        tries, paused = 0, 0.0
        while True:
            pending = await self._prepare(kind, again=bool(tries) or None, **fields)
            try:
                return await ask(pending)
            except (NotFound, Refused):
                error, tries = pending.answer and pending.answer.error, tries + 1
                if error not in ("behind", "not_found"):
                    raise
                # Only pauses count toward the lag, since a try may have waited for the start to leave the outbox.
                lag = RECORD_LAG if self._may_be_choreographed else RELAY_LAG
                is_absent = error == "not_found" and not self._start and paused >= lag
                # The second try shows that the start is not in the outbox. If it was, the third is queued behind it.
                if tries >= 3 and (is_absent or time.monotonic() - began >= limit):
                    raise
                await asyncio.sleep(pause := min(FIRST_PAUSE + paused, LONGEST_PAUSE))
                paused += pause

    async def _prepare(self, kind: str, **fields: Any) -> PendingRequest:
        pending = self._rpc.prepare(kind, saga=self.saga, id=self.id, **fields)
        if self._by_name:
            async with self._rpc.patience(None, f'{kind} of run "{self.id}"'):
                self._may_be_choreographed = await self._rpc.check_saga(self.saga)
        return pending

    def __repr__(self) -> str:
        return f"Handle({self.saga!r}, {self.id!r})"
