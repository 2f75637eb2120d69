"""The deployment that the faults are aimed at: servers, a standby, proxies, and two of every process."""

import asyncio
import re
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from importlib.resources import files

import asyncpg

from chaos.postgres import Standby, standby_of
from chaos.proxy import Proxy
from demo import DemoError
from demo.fleet import SAGAFLOW, Fleet
from sagaflow.servers import Servers
from sagaflow.settings import Settings
from sagaflow.transport.topology import Topology
from workers.gateway import open_gateway

NAMESPACE = "chaos"
TOPOLOGY = Topology(NAMESPACE)
SERVICES = {
    "orchestrator": ("orchestrator", "chaos.apps:sagas"),
    **{name: ("worker", f"workers.{name}:app") for name in ("inventory", "payments", "shipping", "notifications")},
    "sales": ("worker", "workers.sales:app"),
    "office": ("worker", "chaos.apps:back_office"),
}
BEHIND_PROXIES = ("orchestrator-b", "inventory-b", "payments-b")
GATEWAY_TRAIL = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE trail (run_id, what, at, cents);
    CREATE TRIGGER booked AFTER INSERT ON ledger WHEN NEW.refusal IS NULL BEGIN
        INSERT INTO trail VALUES (NEW.reference, NEW.kind, (julianday('now') - 2440587.5) * 86400, NEW.cents);
    END"""


def twin_of(name: str) -> str:
    """The other process of the same service."""
    return name[:-1] + {"a": "b", "b": "a"}[name[-1]]


@asynccontextmanager
async def connect(url: str) -> AsyncIterator["asyncpg.Connection[asyncpg.Record]"]:
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


@dataclass
class Stage:
    servers: Servers
    """Its PostgreSQL is the orchestrators'."""
    standby: Standby
    workers_url: str
    """The database with the workers' inbox and the services' own tables."""
    fleet: Fleet
    broker_proxies: dict[str, list[Proxy]]
    """For each process that is behind proxies, one to each node."""
    database_proxy: Proxy
    purged: int = 0
    """How many messages the purges have destroyed."""

    @property
    def orchestrators(self) -> list[str]:
        return [name for name, command in self.fleet.commands.items() if command[0] != "worker"]

    @property
    def workers(self) -> list[str]:
        return [name for name, command in self.fleet.commands.items() if command[0] == "worker"]

    async def start(self, name: str, program: tuple[str, ...] = SAGAFLOW) -> None:
        """Each process prefers another node. Like a supervisor, try again if it starts while a server is down."""
        urls = [each.url for each in self.broker_proxies.get(name) or self.servers.nodes]
        first = list(self.fleet.commands).index(name) % len(urls)
        database_url = self.workers_url if name in self.workers else self.servers.database_url
        is_proxied = name in BEHIND_PROXIES and database_url == self.servers.database_url
        env = {
            "SAGAFLOW_BROKER_URL": ",".join(urls[first:] + urls[:first]),
            "SAGAFLOW_DATABASE_URL": self.database_proxy.url if is_proxied else database_url,
        }
        while True:
            try:
                await self.fleet.start(name, program, **env)
                return
            except DemoError as error:
                if "status 4." not in str(error):
                    raise
                self.fleet.kill(name)
                await asyncio.sleep(2)

    @contextmanager
    def looking_for(self, pattern: re.Pattern[bytes], *names: str) -> Iterator[asyncio.Event]:
        """The event is set when the broker sends one of these processes something that matches."""
        seen = asyncio.Event()
        with ExitStack() as stack:
            for name in names:
                for proxy in self.broker_proxies[name]:
                    stack.enter_context(proxy.looking_for(pattern, seen))
            yield seen


@asynccontextmanager
async def set_stage(
    servers: Servers, fleet: Fleet, *, forgetful: bool = False, workers_url: str | None = None
) -> AsyncIterator[Stage]:
    """By default the workers share the orchestrators' database."""
    services = {**SERVICES, "inventory": ("worker", "chaos.forgetful:app")} if forgetful else SERVICES
    fleet.commands = {f"{name}-{copy}": command for name, command in services.items() for copy in "ab"}
    if workers_url is None:  # It has some steps itself, and shares those with their separate workers.
        fleet.commands["payments-a"] = ("run", "chaos.apps:together")
    with open_gateway(fleet.gateway_path), closing(sqlite3.connect(fleet.gateway_path)) as gateway:
        gateway.executescript(GATEWAY_TRAIL)
    async with AsyncExitStack() as stack:
        standby = stack.enter_context(standby_of(servers.postgres))
        brokers = {
            name: [await stack.enter_async_context(Proxy(node.url)) for node in servers.nodes]
            for name in BEHIND_PROXIES
        }
        database = await stack.enter_async_context(Proxy(servers.database_url))
        stage = Stage(servers, standby, workers_url or servers.database_url, fleet, brokers, database)
        await asyncio.gather(*map(stage.start, fleet.commands))
        async with connect(stage.workers_url) as connection:
            await connection.execute(files("chaos").joinpath("trail.sql").read_text("utf-8"))
        yield stage


def settings_for(servers: Servers) -> Settings:
    return Settings.load(servers.broker_url, servers.database_url, NAMESPACE)
