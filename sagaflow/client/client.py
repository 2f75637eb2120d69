"""Starting runs and following them. A client needs only the broker."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Self, cast

from typing_extensions import TypeVar

from sagaflow.client.handle import Handle, encode_untyped
from sagaflow.client.rpc import BrokerRpcClient, PendingRequest, RpcClient
from sagaflow.concurrency.tasks import at_most
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol import wire
from sagaflow.core.protocol.messages import Start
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

    def _use_rpc(self, rpc: RpcClient) -> None:
        self._rpc = rpc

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
    ) -> Handle[In, Output]:
        """Start a run, or find the one that has this id, saga and input. Raises `Conflict` if another has the id.

        It returns when an orchestrator has recorded the run. If none answers within three seconds it returns all
        the same, with the start safe in the broker. `handle.recorded` is then False, and any `Conflict` is raised
        by the handle's methods.

        context: reaches every handler as `ctx.context`.
        tx: the caller's own transaction. The start is only written there, which needs no broker and no open
            client, and the run starts if and only if that transaction commits.
        """
        if tx is not None:
            handle, insertion = self._start_in(tx, saga, input, id, labels, context)
            if insertion:
                with caller_outbox.explained():
                    await insertion
            return handle
        handle = self.handle(saga, fresh_id() if id is None else id)
        choreographed = await self._rpc.check_saga(saga) if isinstance(saga, str) else bool(saga.plan.choreographed)
        pending = self._prepare(handle, saga, input, labels, context, choreographed)
        await self._rpc.start(pending, RECORD_TIMEOUT)
        return handle

    async def start_many(
        self,
        saga: Saga[In, Output] | str,
        inputs: Iterable[In],
        *,
        id: Callable[[In], str] | None = None,
        labels: Mapping[str, str] | None = None,
        context: Mapping[str, str] | None = None,
    ) -> list[Handle[In, Output]]:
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

    def _start_in(
        self,
        tx: Any,
        saga: Saga[In, Output] | str,
        input: In,
        id: str | None,
        labels: Mapping[str, str] | None,
        context: Mapping[str, str] | None,
    ) -> tuple[Handle[In, Output], Coroutine[Any, Any, None] | None]:
        """Write the start now, or return what will, if the connection is async."""
        handle = self.handle(saga, fresh_id() if id is None else id)
        choreographed = not isinstance(saga, str) and bool(saga.plan.choreographed)
        pending = self._prepare(handle, saga, input, labels, context, choreographed)
        body = wire.encode(start := cast(Start, pending.message)).decode()
        start.probe = True  # The client must never send the start itself.
        return handle, caller_outbox.insert(tx, self._rpc.namespace, handle.saga, body)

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
