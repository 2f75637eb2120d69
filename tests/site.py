"""A deployment inside the test's own event loop, on real servers."""

import asyncio
import inspect
import sqlite3
from contextlib import AsyncExitStack, closing

import aio_pika
import asyncpg
from pydantic import BaseModel

from sagaflow import App, Client, Failed, Participant, Retry, Saga, Step
from sagaflow.process.backends import connect, database_for_reading
from sagaflow.serving import serve
from sagaflow.settings import Settings
from sagaflow.store.sqlite.queries import bind
from sagaflow.transport.topology import Topology

FAST = Retry(attempts=3, delay=0.01)


class Order(BaseModel):
    n: int = 0
    text: str = ""


class Receipt(BaseModel):
    n: int
    text: str = ""


A = Step("shop.a", Order, Receipt)
B = Step("shop.b", Order, Receipt)
C = Step("shop.c", Order, Receipt)


class Default:
    mode = "orchestrated"
    """The `mode` fixture changes it."""
    together = False
    """Whether a process with sagas and participants takes the shortcut. The `mode` fixture changes it too."""


def blank(name="order", **options):
    return Saga(name, Order, **{"retry": FAST, "mode": Default.mode, **options})


def saga(name="order", steps=(A, B, C), **options):
    built = blank(name, **options)
    for step in steps:
        built = built.step(step)
    return built


def in_each_mode(**options):
    """For a fault that is too slow to stage twice."""
    return [saga(mode, mode=mode, **options) for mode in ("orchestrated", "choreographed")]


async def create_effects(tx):
    seq = "serial" if isinstance(tx, asyncpg.Connection) else "integer PRIMARY KEY"
    await tx.execute(f"CREATE TABLE IF NOT EXISTS effects (run text, what text, seq {seq})")


class Shop:
    """Steps a, b and c, and their compensations -a, -b and -c. Set `shop.on["b"]` to run code inside one."""

    def __init__(self, *, transactional=False):
        self.participant = Participant("shop", setup=create_effects)
        self.on = {}
        self.calls = []
        self.done = []
        self.keys = []
        self.transactional = transactional
        for step in (A, B, C):
            self._register(step, step.name[-1])

    def _register(self, step, name):
        @self.participant.action(step, transactional=self.transactional)
        async def action(cmd, ctx):
            return await self._run(name, cmd, ctx) or Receipt(n=cmd.n, text=cmd.text)

        @self.participant.compensation(step, transactional=self.transactional)
        async def compensation(cmd, result, ctx):
            await self._run(f"-{name}", cmd, ctx)

    async def _run(self, what, cmd, ctx):
        self.calls.append(what)
        self.keys.append((what, ctx.idempotency_key))
        if self.transactional:
            await ctx.tx.execute("INSERT INTO effects (run, what) VALUES ($1, $2)", ctx.run_id, what)
        result = self.on[what](cmd, ctx) if what in self.on else None
        if inspect.isawaitable(result):
            result = await result
        self.done.append((ctx.run_id, what))
        return result

    def hold(self, what):
        """Make that handler wait until the event that is returned is set."""
        gate = asyncio.Event()

        async def wait(cmd, ctx):
            await gate.wait()

        self.on[what] = wait
        return gate

    def keys_of(self, what):
        return [key for name, key in self.keys if name == what]


def raises(*errors):
    """A hook that raises each of these in turn, and then succeeds."""
    left = list(errors)

    def hook(cmd, ctx):
        if left:
            raise left.pop(0)

    return hook


def always(error=None):
    def hook(cmd, ctx):
        raise error or Failed("declined", code="card")

    return hook


async def until(condition, timeout=20):
    """Wait for a condition, plain or async, and return its value."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


class Process:
    """An orchestrator, a worker or both."""

    def __init__(self):
        self.stack = AsyncExitStack()

    async def stop(self):
        await self.stack.aclose()

    async def kill(self):
        """End it where it stands: nothing more is committed, published or acked."""
        await self.stack.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)


class Site:
    def __init__(self, stack, broker_url, database_url, namespace):
        self.stack = stack
        self.settings = Settings.load(broker_url, database_url, namespace)
        self.topology = Topology(namespace)

    async def open(self):
        self.client = await self.new_client()
        return self

    async def new_client(self, broker_url=None):
        settings = self.settings
        client = Client(
            broker_url or settings.broker_url, database_url=settings.database_url, namespace=settings.namespace
        )
        return await self.stack.enter_async_context(client)

    async def run(self, *parts, grace=5, settings=None, prepare=None, orchestrates=True, middleware=None, **options):
        """Start a process with these sagas, participants and shops."""
        parts = [part.participant if isinstance(part, Shop) else part for part in parts]
        app = App(
            sagas=[part for part in parts if isinstance(part, Saga)],
            participants=[part for part in parts if isinstance(part, Participant)],
            middleware=middleware,
        )
        process = Process()
        process.environment = self.environment = connect(settings or self.settings, may_embed=True, **options)
        if prepare:
            prepare(process.environment)
        serving = serve(app, process.environment, sagas=orchestrates, grace=grace, together=Default.together)
        process.roles = await process.stack.enter_async_context(serving)
        self.stack.push_async_callback(process.kill)
        return process

    async def work(self, *parts, **options):
        """Start a worker. It has the sagas only to move their chains on."""
        return await self.run(*parts, orchestrates=False, **options)

    async def record_of(self, handle, *statuses):
        """Wait until the stored run has one of the statuses, or has ended. A chain's starter hears of it earlier."""
        query = f"SELECT 1 FROM {self.table('runs')} WHERE id = $1 AND status = $2"

        async def reached():
            return any([await self.sql(query, handle.id, one) for one in statuses or ("completed", "compensated")])

        await until(reached, 40)
        return await self.client.handle(handle.saga, handle.id).status()

    async def finish(self, definition, order=None, **options):
        handle = await self.client.start(definition, order or Order(), **options)
        return await handle.wait(30)

    async def mark_pruned(self):
        """Claim that the inbox is pruned up to now. A worker may have set an earlier mark already."""
        upsert = "ON CONFLICT (namespace) DO UPDATE SET pruned_before = excluded.pruned_before"
        mark = f"INSERT INTO sagaflow.watermarks VALUES ($1, extract(epoch FROM now())) {upsert}"
        await self.sql(mark, self.settings.namespace)

    async def sql(self, query, *args):
        if file := self.settings.sqlite_file():
            with closing(sqlite3.connect(file)) as local:
                return local.execute(query, bind(args)).fetchall()
        connection = await asyncpg.connect(self.settings.database_url)
        try:
            return await (
                connection.fetch(query, *args) if args or query.startswith("SELECT") else connection.execute(query)
            )
        finally:
            await connection.close()

    def table(self, name):
        return f"sagaflow_{name}" if self.settings.sqlite_file() else f"sagaflow.{name}"

    async def effects(self, run=None):
        rows = await self.sql("SELECT what FROM effects WHERE run = coalesce($1, run) ORDER BY seq", run)
        return [row[0] for row in rows]

    async def history(self, id):
        database = database_for_reading(self.settings)
        await database.open(migrate=False)
        try:
            return (await database.runs(self.settings.namespace).load([id]))[id].history
        finally:
            await database.close()

    async def channel(self):
        """A plain AMQP channel, to act as an administrator or as a foreign program."""
        connection = await aio_pika.connect(self.settings.broker_url)
        self.stack.push_async_callback(connection.close)
        return await connection.channel()

    async def publish(self, route, body, **properties):
        channel = await self.channel()
        exchange = await channel.get_exchange(route.exchange) if route.exchange else channel.default_exchange
        await exchange.publish(aio_pika.Message(body, delivery_mode=2, **properties), route.key)

    async def take(self, route, count=1):
        """Remove that many messages from a queue, waiting for them if need be."""
        queue = await (await self.channel()).get_queue(route.queue)
        return [await until(lambda: queue.get(no_ack=True, fail=False)) for _ in range(count)]

    async def depth(self, route):
        async with await aio_pika.connect(self.settings.broker_url) as connection:
            queue = await (await connection.channel()).declare_queue(route.queue, passive=True)
            return queue.declaration_result.message_count
