"""The client's handle to one run, with which a caller waits for the run, queries it and acts on it."""

import asyncio
import getpass
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Generic, cast

from msgspec.structs import replace
from pydantic import BaseModel
from typing_extensions import TypeVar

from sagaflow.client.rpc import PendingRequest, RpcClient
from sagaflow.core.definition.run_view import Run
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.step import Signal
from sagaflow.core.protocol.errors import InvalidInput, NotFound, Refused, WaitTimeout
from sagaflow.core.protocol.limits import Duration, check_name, clip, seconds
from sagaflow.core.protocol.messages import Start, Verb
from sagaflow.core.protocol.payload import NO_META, Encoded
from sagaflow.core.protocol.report import Report
from sagaflow.core.protocol.status import FINAL
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.intake import from_model

In = TypeVar("In")
Value = TypeVar("Value")
Output = TypeVar("Output", default=Any)
T = TypeVar("T")

ANSWER_TIMEOUT = 10.0
RECORD_LAG = 2.0
"""Seconds to wait for the orchestrator to record a choreographed run that another client started.

After this time, the run is assumed not to exist.
"""

_ANY_JSON: Codec[Any] = Codec(Any, "The input")


class Handle(Generic[In, Output]):
    def __init__(self, rpc: RpcClient, saga: Saga[In, Output] | str, id: str) -> None:
        if not isinstance(saga, Saga | str):
            raise InvalidInput(f"{saga!r} is not a saga. Pass the Saga, or its name.")
        self.id = id
        self.saga = check_name("saga", saga) if isinstance(saga, str) else saga.name
        self._codec: Codec[In] = _ANY_JSON if isinstance(saga, str) else saga.input
        self._output: Codec[Output] = _ANY_JSON if isinstance(saga, str) else saga.result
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
            report = await self._once_recorded(partial(self._watch, limit), limit, "query", wait=True)
        if report:
            return Run(report, self._codec, self._output)
        what = "has not ended or stopped" if self.recorded else f"has not been recorded by {self._recorder}"
        raise WaitTimeout(f'Run "{self.id}" {what} after {limit:g} s. It is not affected: wait again, or look at it.')

    async def _has_record(self, limit: float | None) -> bool:
        pending = await self._prepare("query")
        with suppress(NotFound):
            return await self._watch(RECORD_LAG if limit is None else min(limit, RECORD_LAG), pending) is not None
        return False

    async def _watch(self, limit: float | None, pending: PendingRequest) -> Report | None:
        pending.ask_again = True
        return await self._rpc.report(pending, limit)

    async def status(self, timeout: Duration = ANSWER_TIMEOUT) -> Run[In, Output]:
        """Return the run's current state, as an orchestrator has recorded it."""
        if (report := self._start_report) and report.status in FINAL and self._is_choreographed:
            # Use the final report, because the orchestrator's record of a choreographed run may be late or missing.
            return Run(report, self._codec, self._output)
        return await self._ask(timeout, "query")

    async def cancel(
        self, why: str | None = None, *, by: str | None = None, timeout: Duration = ANSWER_TIMEOUT
    ) -> Run[In, Output]:
        """Request a rollback and return the run's state just after the request. Call `wait` for the final outcome.

        A run that has passed its pivot (an irreversible step), or has completed, is not changed. Its `cancel`
        attribute is then "refused".
        """
        return await self.act(Verb.CANCEL, why=why, by=by, timeout=timeout)

    async def signal(
        self,
        signal: Signal[Value] | str,
        value: Value | None = None,
        *,
        by: str | None = None,
        timeout: Duration = ANSWER_TIMEOUT,
    ) -> Run[In, Output]:
        """Send a signal that the run is waiting for, or will wait for later.

        If the same signal is sent twice, the first value is used. Raises `Refused` if the signal comes too late.
        """
        if isinstance(signal, str):
            name, encoded = signal, encode_untyped(value)
        else:
            name, encoded = signal.name, from_model(signal.result.encode(cast(Value, value)))
        return await self.act(Verb.SIGNAL, step=name, result=encoded, by=by, timeout=timeout)

    async def act(
        self,
        verb: Verb | str,
        *,
        stop: int | None = None,
        step: str | None = None,
        done: bool | None = None,
        result: Any = None,
        why: str | None = None,
        by: str | None = None,
        timeout: Duration = ANSWER_TIMEOUT,
    ) -> Run[In, Output]:
        """Apply an operator's action: "retry", "settle", "cancel", "resolve" or "abandon".

        Raises `Refused` if the action does not apply to the run's current state.

        `stop` is the value of `run.stops` that the caller saw when it chose the action. Retry and resolve require
        it. Resolve also requires `done`, the step's `result` if `done` is True, and `step` if the outcomes of
        several steps are unknown.
        """
        _check_arguments(verb, step=step, done=done, result=result)
        data, meta = encode_untyped(result) if isinstance(result, Encoded | BaseModel | None) else by_hand(result)
        fields = {"verb": verb, "stop": stop, "step": step, "done": done, "result": data, "result_meta": meta}
        return await self._ask(timeout, "action", **fields, why=why and clip(why), by=by or whoami())

    async def _ask(self, timeout: Duration, kind: str, **fields: Any) -> Run[In, Output]:
        limit = seconds("The timeout", timeout)
        if start := self._start:
            # Wait for the answer to the start first, because the id may turn out to belong to a different run.
            await self._rpc.wait(start, lambda: start.is_answered, limit)
            if not start.is_answered:
                raise WaitTimeout(
                    f'Run "{self.id}" has not been recorded by {self._recorder} after {limit:g} s, so this {kind} '
                    f'was not sent. Check that one is running for saga "{self.saga}".'
                )
        report = await self._once_recorded(partial(self._rpc.ask, timeout=limit), limit, kind, **fields)
        if kind == "action":
            self._start = None  # Discard the start's answer, which may describe a stop that this action has ended.
        return Run(report, self._codec, self._output)

    async def _once_recorded(
        self, ask: Callable[[PendingRequest], Awaitable[T]], limit: float | None, kind: str, **fields: Any
    ) -> T:
        """Send a request, and repeat it for a limited time while the orchestrator's record is missing or behind.

        The orchestrator records a choreographed run after the participants have acted, so the caller can know more
        about the run than the orchestrator does.
        """
        began, limit = time.monotonic(), ANSWER_TIMEOUT if limit is None else limit
        while True:
            pending = await self._prepare(kind, **fields)
            try:
                return await ask(pending)
            except (NotFound, Refused):
                error = pending.answer and pending.answer.error
                lag = limit if self._start else min(limit, RECORD_LAG) * self._may_be_choreographed
                if time.monotonic() - began >= {"behind": limit, "not_found": lag}.get(error or "", 0):
                    raise
                await asyncio.sleep(0.02)

    async def _prepare(self, kind: str, **fields: Any) -> PendingRequest:
        pending = self._rpc.prepare(kind, saga=self.saga, id=self.id, **fields)
        if self._by_name:
            self._may_be_choreographed = await self._rpc.check_saga(self.saga)
        return pending

    def __repr__(self) -> str:
        return f"Handle({self.saga!r}, {self.id!r})"


_ARGUMENTS = {Verb.RESOLVE: ("step", "done", "result"), Verb.SIGNAL: ("step", "result")}


def _check_arguments(verb: Verb | str, **arguments: object) -> None:
    if verb not in list(Verb):
        raise InvalidInput(f"{verb!r:.100} is not an action. Use one of: {', '.join(Verb)}.")
    for name, value in arguments.items():
        if value is not None and name not in _ARGUMENTS.get(Verb(verb), ()):
            raise InvalidInput(
                f'"{verb}" takes no {name}, so nothing would use it. To say how a step ended, resolve it.'
            )


def encode_untyped(value: object) -> Encoded:
    """Encode a value that has no declared model. It must be JSON data or an instance of a pydantic model."""
    if isinstance(value, Encoded):
        return value
    return (_codec_for(type(value)) if isinstance(value, BaseModel) else _ANY_JSON).encode(value)


@lru_cache(256)
def _codec_for(model: type[BaseModel]) -> Codec[Any]:
    return Codec(model, "The value")


def by_hand(value: object, *, ignored: list[str] | None = None) -> Encoded:
    """Encode what a person typed. It is refused if it has a field that nothing uses, other than those in `ignored`."""
    data, meta = _ANY_JSON.encode(value)
    return Encoded(data, replace(meta or NO_META, made_by="person", ignored=ignored))


def whoami() -> str:
    user = "unknown"
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()}"
