"""Starting runs and following them. A client needs only the broker."""

import builtins
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Self, cast

from msgspec.structs import replace
from typing_extensions import TypeVar

from sagaflow.client import rpc
from sagaflow.client.arguments import encode_untyped
from sagaflow.client.broker_rpc import BrokerRpcClient
from sagaflow.client.handle import ANSWER_TIMEOUT, Handle
from sagaflow.client.rpc import PendingRequest, RpcClient
from sagaflow.concurrency.tasks import at_most
from sagaflow.core.definition.run_view import Page
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.errors import InvalidInput
from sagaflow.core.protocol.limits import MAX_PAGE, Duration, seconds
from sagaflow.core.protocol.messages import Start
from sagaflow.core.protocol.status import Status
from sagaflow.core.values.intake import from_model
from sagaflow.process import tracing
from sagaflow.process.backends import transport_for_client
from sagaflow.process.environment import fresh_id
from sagaflow.settings import Settings
from sagaflow.store import caller_outbox
from sagaflow.transport.contract import Transport

In = TypeVar("In")
Output = TypeVar("Output", default=Any)

RECORD_TIMEOUT = 3.0
AT_ONCE = 256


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
        self._use_rpc(BrokerRpcClient(transport or transport_for_client(settings), settings.namespace))

    def _use_rpc(self, client: RpcClient) -> None:
        self._rpc = client

    async def __aenter__(self) -> Self:
        await self._rpc.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._rpc.close()

    async def start(
        self,
        saga: Saga[In, Output] | str,
        input: In,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        context: Mapping[str, str] | None = None,
        tx: Any = None,
        timeout: Duration | None = None,
    ) -> Handle[In, Output]:
        """Start a run, or find the one that has this id, saga and input. Raises `Conflict` if another has the id.

        It returns when an orchestrator has recorded the run. If none answers within three seconds it returns all
        the same, with the start safe in the broker. `handle.recorded` is then False, and any `Conflict` is raised
        by the handle's methods.

        context: reaches every handler as `ctx.context`.
        tx: the caller's own transaction. The start is only written there, which needs no broker and no open
            client, and the run starts if and only if that transaction commits.
        timeout: bounds the whole call. It raises `Unavailable` if the broker has not confirmed the start by then.
        """
        limit = math.inf if timeout is None else seconds("The timeout", timeout)
        if tx is not None:
            handle, start = self._for_outbox(saga, input, id, labels, context)
            await caller_outbox.insert(tx, self._rpc.namespace, start)
            return handle
        handle, ends_at = self.handle(saga, fresh_id() if id is None else id), time.monotonic() + limit
        async with self._rpc.patience(rpc.SEND_TIMEOUT if timeout is None else limit, f'start of run "{handle.id}"'):
            choreographed = await self._rpc.check_saga(saga) if isinstance(saga, str) else bool(saga.plan.choreographed)
            pending = self._prepare(handle, saga, input, labels, context, choreographed)
            pending.message.awaited = True
            await self._rpc.send(pending)
        await self._rpc.wait_for_record(pending, RECORD_TIMEOUT, ends_at - time.monotonic())
        return handle

    async def start_many(
        self,
        saga: Saga[In, Output] | str,
        inputs: Iterable[In],
        *,
        id: Callable[[In], str] | None = None,
        labels: Mapping[str, str] | None = None,
        context: Mapping[str, str] | None = None,
    ) -> builtins.list[Handle[In, Output]]:
        """Start a run for each input, many at a time, and return their handles in order.

        The first error is raised, and others may have started by then. With `id`, calling again is safe.
        """
        handles: dict[int, Handle[In, Output]] = {}
        errors: dict[int, Exception] = {}

        async def start(item: tuple[int, In]) -> None:
            number, input = item
            try:
                handles[number] = await self.start(
                    saga, input, id=id(input) if id else None, labels=labels, context=context
                )
            except Exception as error:
                errors[number] = error

        # Starts in flight are not cancelled by an error, because their own refusals would become dead letters.
        await at_most(AT_ONCE, start, takewhile(lambda _: not errors, enumerate(inputs)))
        if errors:
            first, *others = sorted(errors)
            errors[first].add_note(f"This was for input {first}, counting from 0.")
            if others:
                errors[first].add_note(f"{len(others)} more failed too: inputs {', '.join(map(str, others))}.")
            raise errors[first]
        return [handles[number] for number in range(len(handles))]

    def _for_outbox(
        self,
        saga: Saga[In, Output] | str,
        input: In,
        id: str | None,
        labels: Mapping[str, str] | None,
        context: Mapping[str, str] | None,
    ) -> tuple[Handle[In, Output], Start]:
        handle = self.handle(saga, fresh_id() if id is None else id)
        choreographed = not isinstance(saga, str) and bool(saga.plan.choreographed)
        pending = self._prepare(handle, saga, input, labels, context, choreographed)
        start = cast(Start, pending.message)
        pending.message = replace(start, probe=True)  # The client must never send the start itself.
        return handle, start

    def _prepare(
        self,
        handle: Handle[In, Output],
        saga: Saga[In, Output] | str,
        input: In,
        labels: Mapping[str, str] | None,
        context: Mapping[str, str] | None,
        choreographed: bool,
    ) -> PendingRequest:
        data, meta = encode_untyped(input) if isinstance(saga, str) else from_model(saga.input.encode(input))
        pending = handle._start = self._rpc.prepare(
            "start",
            saga=handle.saga,
            id=handle.id,
            version=None if isinstance(saga, str) else saga.version,
            input=data,
            input_meta=meta,
            labels=labels or {},
            context=context or None,
            choreographed=choreographed,
            trace=tracing.started(handle.saga, handle.id) if tracing.is_on() else None,
        )
        return pending

    def handle(self, saga: Saga[In, Output] | str, id: str) -> Handle[In, Output]:
        """A handle on a run that was started earlier, or elsewhere."""
        return Handle(self._rpc, saga, id)

    async def list(
        self,
        saga: Saga[In, Output] | str,
        *,
        status: Status | str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int = 50,
        after: str | None = None,
        timeout: Duration = ANSWER_TIMEOUT,
    ) -> Page[In, Output]:
        """A page of the saga's runs that have this status and all these labels, newest first.

        While `page.next` is set there may be more, even if the page is short: pass it as `after` to get them.
        """
        if status not in (None, *Status):
            raise InvalidInput(f"{status!r:.100} is not a status. Use one of: {', '.join(Status)}.")
        if type(limit) is not int or not 0 < limit <= MAX_PAGE:
            raise InvalidInput(f"limit={limit!r:.100} is not the size of a page. Give 1 to {MAX_PAGE}.")
        any_run = self.handle(saga, "*")
        search = {"status": status, "labels": labels or None, "limit": limit, "after": after}
        answer = await self._rpc.ask(await any_run._prepare("query", search=search), seconds("The timeout", timeout))
        page: Page[In, Output] = Page(map(any_run._view, answer.runs or ()))
        page.next = answer.next
        return page
