"""The deployment that the faults are aimed at: servers, proxies, and two of every process."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from importlib.resources import files

import asyncpg

from chaos.proxy import Proxy
from demo import DemoError
from demo.fleet import Fleet
from sagaflow.servers import Servers
from sagaflow.settings import Settings
from workers.gateway import open_gateway

NAMESPACE = "chaos"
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


class Stage:
    def __init__(self, servers: Servers, fleet: Fleet, broker_proxies: list[Proxy], database_proxy: Proxy) -> None:
        self.servers, self.fleet = servers, fleet
        self.broker_proxies, self.database_proxy = broker_proxies, database_proxy
        self.purged = 0
        """How many messages the purges have destroyed."""

    async def start(self, name: str) -> None:
        """Each process prefers another node. Like a supervisor, try again if it starts while a server is down."""
        proxied = name in BEHIND_PROXIES
        urls = [each.url for each in self.broker_proxies] if proxied else [node.url for node in self.servers.nodes]
        first = list(self.fleet.commands).index(name) % len(urls)
        env = {
            "SAGAFLOW_BROKER_URL": ",".join(urls[first:] + urls[:first]),
            "SAGAFLOW_DATABASE_URL": self.database_proxy.url if proxied else self.servers.database_url,
        }
        while True:
            try:
                await self.fleet.start(name, **env)
                return
            except DemoError as error:
                if "status 4." not in str(error):
                    raise
                self.fleet.kill(name)
                await asyncio.sleep(2)

    @asynccontextmanager
    async def database(self) -> AsyncIterator["asyncpg.Connection[asyncpg.Record]"]:
        connection = await asyncpg.connect(self.servers.database_url)
        try:
            yield connection
        finally:
            await connection.close()


@asynccontextmanager
async def set_stage(servers: Servers, fleet: Fleet, *, forgetful: bool) -> AsyncIterator[Stage]:
    services = {**SERVICES, "inventory": ("worker", "chaos.forgetful:app")} if forgetful else SERVICES
    fleet.commands = {f"{name}-{copy}": command for name, command in services.items() for copy in "ab"}
    with open_gateway(fleet.gateway_path), closing(sqlite3.connect(fleet.gateway_path)) as gateway:
        gateway.executescript(GATEWAY_TRAIL)
    async with AsyncExitStack() as stack:
        brokers = [await stack.enter_async_context(Proxy(node.url)) for node in servers.nodes]
        stage = Stage(servers, fleet, brokers, await stack.enter_async_context(Proxy(servers.database_url)))
        await asyncio.gather(*map(stage.start, fleet.commands))
        async with stage.database() as connection:
            await connection.execute(files("chaos").joinpath("trail.sql").read_text("utf-8"))
        yield stage


def settings_for(servers: Servers) -> Settings:
    return Settings.load(servers.broker_url, servers.database_url, NAMESPACE)
