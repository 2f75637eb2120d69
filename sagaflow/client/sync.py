"""The client for synchronous code. It runs the async client on a background thread and adds no logic of its own."""

import asyncio
import builtins
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, overload

from typing_extensions import TypeVar

from sagaflow.client.arguments import action, signal_action
from sagaflow.client.client import Client
from sagaflow.client.handle import ANSWER_TIMEOUT, Handle
from sagaflow.concurrency.loop_thread import LoopThread, call_on
from sagaflow.core.definition.run_view import Page, Run
from sagaflow.core.definition.saga import Saga
from sagaflow.core.definition.step import Signal
from sagaflow.core.protocol.errors import SagaflowError
from sagaflow.core.protocol.limits import Duration
from sagaflow.core.protocol.messages import Verb
from sagaflow.settings import Settings
from sagaflow.store import caller_outbox

T = TypeVar("T")
In = TypeVar("In")
Output = TypeVar("Output", default=Any)


class _ClientThread:
    """An async client, and the event loop of the thread that runs it."""

    def __init__(self, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        self.client = client
        self._loop = loop

    def call(self, work: Callable[[Client], Awaitable[T]]) -> T:
        if asyncio._get_running_loop() is self._loop:
            raise SagaflowError(
                "A SyncClient was called on the event loop that serves it, which would wait for ever. "
                "Call the code that uses it in a thread, as with asyncio.to_thread."
            )
        return call_on(self._loop, lambda: work(self.client))


class SyncClient:
    """A blocking client. Create one and share it across the whole program.

    It is thread-safe, and it connects on first use in each process.
    """

    def __init__(
        self,
        broker_url: str | Sequence[str] | None = None,
        *,
        database_url: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._settings = Settings.load(broker_url, database_url, namespace)
        # These dicts are keyed by process id. A forked child leaves the inherited entries untouched, because closing
        # them would close the parent's connections.
        self._locks: dict[int, threading.Lock] = {}
        self._client_threads: dict[int, _ClientThread] = {}
        self._own_threads: dict[int, LoopThread] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client_threads.pop(os.getpid(), None)
        if thread := self._own_threads.pop(os.getpid(), None):
            thread.close()

    @contextmanager
    def _served_by(self, client: Client) -> Iterator[None]:
        """For the test kit: send every call to this client, on the running loop."""
        usual, self._client_threads = self._client_threads, {}
        self._client_threads[os.getpid()] = _ClientThread(client, asyncio.get_running_loop())
        try:
            yield
        finally:
            self._client_threads = usual

    def _client_thread(self) -> _ClientThread:
        pid, settings = os.getpid(), self._settings
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._client_threads:
                client = Client(settings.broker_url, database_url=settings.database_url, namespace=settings.namespace)
                client._rpc.opens_itself = True
                thread = self._own_threads[pid] = LoopThread("sagaflow-client", client.__aexit__)
                self._client_threads[pid] = _ClientThread(client, thread.loop)
            return self._client_threads[pid]

    def start(
        self,
        saga: Saga[In, Output] | str,
        input: In,
        *,
        id: str | None = None,
        labels: Mapping[str, str] | None = None,
        context: Mapping[str, str] | None = None,
        tx: Any = None,
        timeout: Duration | None = None,
    ) -> "SyncHandle[In, Output]":
        """The blocking form of `Client.start`. With `tx`, it writes on the calling thread and needs no broker."""
        client_thread = self._client_thread()
        if tx is None:
            handle = client_thread.call(
                lambda client: client.start(saga, input, id=id, labels=labels, context=context, timeout=timeout)
            )
        else:
            handle, start = client_thread.client._for_outbox(saga, input, id, labels, context)
            caller_outbox.insert_blocking(tx, client_thread.client._rpc.namespace, start)
        return SyncHandle(self, client_thread, saga, handle)

    def start_many(
        self,
        saga: Saga[In, Output] | str,
        inputs: Iterable[In],
        *,
        id: Callable[[In], str] | None = None,
        labels: Mapping[str, str] | None = None,
        context: Mapping[str, str] | None = None,
    ) -> "builtins.list[SyncHandle[In, Output]]":
        # Read the inputs on the calling thread, because an ORM's iterator may not be used from another.
        client_thread, given = self._client_thread(), list(inputs)
        handles = client_thread.call(
            lambda client: client.start_many(saga, given, id=id, labels=labels, context=context)
        )
        return [SyncHandle(self, client_thread, saga, handle) for handle in handles]

    def handle(self, saga: Saga[In, Output] | str, id: str) -> "SyncHandle[In, Output]":
        client_thread = self._client_thread()
        return SyncHandle(self, client_thread, saga, client_thread.client.handle(saga, id))

    def list(self, saga: Saga[In, Output] | str, **options: Any) -> Page[In, Output]:
        return self._client_thread().call(lambda client: client.list(saga, **options))


class SyncHandle(Generic[In, Output]):
    """The blocking form of `Handle`. Each method takes the same options as the `Handle` method of that name."""

    def __init__(
        self, client: SyncClient, client_thread: _ClientThread, saga: Saga[In, Output] | str, handle: Handle[In, Output]
    ) -> None:
        self.id = handle.id
        self.saga = handle.saga
        self._client, self._client_thread, self._saga, self._handle = client, client_thread, saga, handle

    @property
    def recorded(self) -> bool:
        return self._handle.recorded

    def _bind(self) -> None:
        """A handle that was created before a fork needs this process's client."""
        if (client_thread := self._client._client_thread()) is not self._client_thread:
            self._client_thread, self._handle = client_thread, client_thread.client.handle(self._saga, self.id)

    def _call(self, work: Callable[[Handle[In, Output]], Awaitable[T]]) -> T:
        self._bind()
        return self._client_thread.call(lambda _: work(self._handle))

    def wait(self, timeout: Duration | None = None) -> Run[In, Output]:
        return self._call(lambda handle: handle.wait(timeout))

    def status(self, **options: Any) -> Run[In, Output]:
        return self._call(lambda handle: handle.status(**options))

    def watch(self, **options: Any) -> Iterator[Run[In, Output]]:
        async def begin(handle: Handle[In, Output]) -> AsyncIterator[Run[In, Output]]:
            return handle.watch(**options)

        changes = self._call(begin)
        while run := self._call(lambda _: anext(changes, None)):
            yield run

    @overload
    def cancel(self, why: str | None = None, *, by: str | None = None, timeout: Duration = ...) -> Run[In, Output]: ...
    @overload
    def cancel(self, why: str | None = None, *, by: str | None = None, tx: object) -> None: ...
    def cancel(self, why: str | None = None, *, by: str | None = None, **options: Any) -> Run[In, Output] | None:
        return self._send(action(Verb.CANCEL, why=why, by=by), **options)

    @overload
    def signal(
        self, signal: Signal[T] | str, value: T | None = None, *, by: str | None = None, timeout: Duration = ...
    ) -> Run[In, Output]: ...
    @overload
    def signal(self, signal: Signal[T] | str, value: T | None = None, *, by: str | None = None, tx: object) -> None: ...
    def signal(
        self, signal: Signal[T] | str, value: T | None = None, *, by: str | None = None, **options: Any
    ) -> Run[In, Output] | None:
        return self._send(signal_action(signal, value, by=by), **options)

    def _send(
        self, fields: dict[str, Any], *, timeout: Duration = ANSWER_TIMEOUT, tx: object = None
    ) -> Run[In, Output] | None:
        if tx is None:
            return self._call(lambda handle: handle._send(fields, timeout, None))
        self._bind()
        caller_outbox.insert_blocking(tx, self._handle._rpc.namespace, self._handle._for_outbox(fields))
        return None

    def act(self, verb: Verb | str, **options: Any) -> Run[In, Output]:
        return self._call(lambda handle: handle.act(verb, **options))
