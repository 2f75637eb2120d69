"""Starting runs and following them. A client needs only the broker."""

import asyncio
import getpass
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Self, cast

from pydantic import BaseModel
from typing_extensions import TypeVar

from sagaflow.core.errors import InvalidInput, NotFound, Refused, WaitTimeout
from sagaflow.core.limits import Duration, check_name, clip, seconds
from sagaflow.core.messages import Start, Verb
from sagaflow.core.payload import Codec
from sagaflow.core.saga import Saga
from sagaflow.core.state import FINAL
from sagaflow.core.step import Signal
from sagaflow.core.view import Run
from sagaflow.runtime import tracing
from sagaflow.runtime.asker import Asker, BrokerAsker, Inquiry
from sagaflow.runtime.backends import transport_for_client
from sagaflow.runtime.environment import fresh_id
from sagaflow.settings import Settings
from sagaflow.transport.contract import Transport

In = TypeVar("In")
Value = TypeVar("Value")
Output = TypeVar("Output", default=Any)

RECORD_TIMEOUT = 3.0
ANSWER_TIMEOUT = 10.0

_ANY_JSON: Codec[Any] = Codec(Any, "The input")


class Client:
    """Use it as `async with Client() as client:`. One client serves any number of tasks.

    Settings that are left out come from SAGAFLOW_*. With no broker URL, it reaches an embedded app: the one whose
    SQLite file `database_url` names, or else the `sagaflow dev` that is running in the current folder.
    """

    def __init__(
        self,
        broker_url: str | Sequence[str] | None = None,
        *,
        database_url: str | None = None,
        namespace: str | None = None,
        transport: Transport | None = None,
    ) -> None:
        settings = Settings.load(broker_url, database_url, namespace)
        self._ask_through(BrokerAsker(transport or transport_for_client(settings), settings.namespace))

    def _ask_through(self, asker: Asker) -> None:
        self._asker = asker
        self._unheard: dict[str, Inquiry] = {}
        """For each saga whose orchestrators seem to be away, the start that went unanswered."""

    async def __aenter__(self) -> Self:
        await self._asker.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._asker.close()

    async def start(
        self, saga: Saga[In, Output] | str, input: In, *, id: str | None = None, labels: Mapping[str, str] | None = None
    ) -> "Handle[In, Output]":
        """Start a run, or find the one that has this id, saga and input. Raises `Conflict` if another has the id.

        It returns when an orchestrator has recorded the run. If none answers within three seconds it returns all
        the same, with the start safe in the broker. `handle.recorded` is then False, and any `Conflict` is raised
        by the handle's methods.
        """
        handle = self.handle(saga, fresh_id() if id is None else id)
        if not tracing.is_on():
            return await self._start(handle, saga, input, labels, None)
        with tracing.starting(handle.saga, handle.id) as trace:
            return await self._start(handle, saga, input, labels, trace)

    async def _start(
        self,
        handle: "Handle[In, Output]",
        saga: Saga[In, Output] | str,
        input: In,
        labels: Mapping[str, str] | None,
        trace: str | None,
    ) -> "Handle[In, Output]":
        inquiry = self._asker.prepare(
            "start",
            trace=trace,
            saga=handle.saga,
            id=handle.id,
            version=None if isinstance(saga, str) else saga.version,
            input=_encode(input) if isinstance(saga, str) else saga.input.encode(input),
            labels=labels or {},
            choreographed=await self._asker.check_saga(saga)
            if isinstance(saga, str)
            else bool(saga.plan.choreographed),
        )
        await self._asker.send(inquiry)
        unheard = self._unheard.get(handle.saga)
        if unheard is None or unheard.is_heard or unheard.ask_again:
            if await self._asker.wait(inquiry, lambda: inquiry.is_heard, RECORD_TIMEOUT):
                self._unheard.pop(handle.saga, None)
            else:
                self._unheard[handle.saga] = inquiry
        handle._start = inquiry
        return handle

    def handle(self, saga: Saga[In, Output] | str, id: str) -> "Handle[In, Output]":
        """A handle on a run that was started earlier, or elsewhere."""
        return Handle(self._asker, saga, id)


class Handle(Generic[In, Output]):
    def __init__(self, asker: Asker, saga: Saga[In, Output] | str, id: str) -> None:
        if not isinstance(saga, Saga | str):
            raise InvalidInput(f"{saga!r} is not a saga. Pass the Saga, or its name.")
        self.id = id
        self.saga = check_name("saga", saga) if isinstance(saga, str) else saga.name
        self._codec: Codec[In] = _ANY_JSON if isinstance(saga, str) else saga.input
        self._output: Codec[Output] = _ANY_JSON if isinstance(saga, str) else saga.result
        self._by_name = isinstance(saga, str)
        self._asker = asker
        self._start: Inquiry | None = None

    @property
    def _is_chained(self) -> bool:
        question = self._start and self._start.question
        return isinstance(question, Start) and question.choreographed

    @property
    def _recorder(self) -> str:
        return "its first participant" if self._is_chained else "any orchestrator"

    @property
    def recorded(self) -> bool:
        """False while the start that made this handle is still waiting for an orchestrator."""
        return self._start is None or bool(self._start.answer and not self._start.answer.error)

    async def wait(self, timeout: Duration | None = None) -> Run[In, Output]:
        """Return once the run is final or stopped. Raises `WaitTimeout`, which leaves the run as it is."""
        limit = None if timeout is None else seconds("The timeout", timeout, zero=True)
        inquiry = self._start
        # The start is answered when the run first comes to rest. A stopped run may have moved on since.
        if inquiry is None or (inquiry.answer and inquiry.answer.run and inquiry.answer.run.status not in FINAL):
            inquiry = await self._prepare("query", wait=True)
            inquiry.ask_again = True
        if report := await self._asker.report(inquiry, limit):
            return Run(report, self._codec, self._output)
        what = "has not ended or stopped" if self.recorded else f"has not been recorded by {self._recorder}"
        raise WaitTimeout(f'Run "{self.id}" {what} after {limit:g} s. It is not affected: wait again, or look at it.')

    async def status(self, timeout: Duration = ANSWER_TIMEOUT) -> Run[In, Output]:
        """The run as an orchestrator has it now."""
        start = self._start
        if start and start.answer and (report := start.answer.run) and report.status in FINAL and self._is_chained:
            return Run(report, self._codec, self._output)  # The record may be behind, or there may be none.
        return await self._ask(timeout, "query")

    async def cancel(
        self, why: str | None = None, *, by: str | None = None, timeout: Duration = ANSWER_TIMEOUT
    ) -> Run[In, Output]:
        """Ask for a rollback, and return the run as it then stands. `wait` tells what comes of it.

        A run that has passed its pivot, or has completed, is left alone: its `cancel` is then "refused".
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
        """Send the value that the run waits for, or will. The first wins. Raises `Refused` if it is too late."""
        name, data = (
            (signal, value) if isinstance(signal, str) else (signal.name, signal.result.encode(cast(Value, value)))
        )
        return await self.act(Verb.SIGNAL, step=name, result=data, by=by, timeout=timeout)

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
        """Take a person's action: "retry", "settle", "cancel", "resolve" or "abandon". Raises `Refused`.

        `stop` is `run.stops` from the run that the decision was made on. Retry and resolve need it. Resolve also
        needs `done`, and if that is True, the step's `result`; and `step` if several are in doubt.
        """
        fields = {"verb": verb, "stop": stop, "step": step, "done": done, "result": _encode(result)}
        return await self._ask(timeout, "action", **fields, why=why and clip(why), by=by or whoami())

    async def _ask(self, timeout: Duration, kind: str, **fields: Any) -> Run[In, Output]:
        limit = seconds("The timeout", timeout)
        if start := self._start:
            await self._asker.wait(start, lambda: start.is_heard, limit)  # It may yet prove to be a conflict.
            if not start.is_heard:
                raise WaitTimeout(
                    f'Run "{self.id}" has not been recorded by {self._recorder} after {limit:g} s, so this {kind} '
                    f'was not sent. Check that one is running for saga "{self.saga}".'
                )
        give_up = time.monotonic() + limit
        while True:
            inquiry = await self._prepare(kind, **fields)
            try:
                report = await self._asker.ask(inquiry, limit)
                break
            except (NotFound, Refused):
                # The orchestrator's record of a choreographed run can be behind what this handle has heard.
                error = inquiry.answer and inquiry.answer.error
                if not (error == "behind" or (error == "not_found" and start)) or time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.02)
        if kind == "action":
            self._start = None  # Its answer may be of a stop that this action has ended.
        return Run(report, self._codec, self._output)

    async def _prepare(self, kind: str, **fields: Any) -> Inquiry:
        inquiry = self._asker.prepare(kind, saga=self.saga, id=self.id, **fields)
        if self._by_name:
            await self._asker.check_saga(self.saga)
        return inquiry

    def __repr__(self) -> str:
        return f"Handle({self.saga!r}, {self.id!r})"


def _encode(value: object) -> Any:
    """Where no definition gives the model: JSON data, or a model instance, which is its own."""
    return (Codec(type(value), "The value") if isinstance(value, BaseModel) else _ANY_JSON).encode(value)


def whoami() -> str:
    user = "unknown"
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()}"
