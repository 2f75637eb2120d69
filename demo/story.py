"""The demo itself: orders through two crashes, a silent step and its repair, timelines, events, and the audit."""

import asyncio
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from demo import DemoError
from demo.customers import MERCHANT, MERCHANT_ID, MODES, ORDERS, REFUNDED
from demo.fleet import POLL, Fleet
from sagaflow import Client, Run, Status
from sagaflow.core.inbox.leases import LEASE
from sagaflow.process.backends import database_for_reading, transport_for_client
from workers.audit import audit
from workers.contracts import Merchant, Order
from workers.gateway import open_gateway
from workers.orders import provision_merchant

PATIENCE = 90
"""Seconds after which the demo gives up, so that a fault cannot hang it."""


async def tell(console: Console, fleet: Fleet) -> bool:
    """Return whether the audit passed."""
    try:
        async with asyncio.timeout(PATIENCE):
            story = Story(console, fleet)
            await story.open_shop()
            async with story.client, aclosing(story):
                await story.take_orders()
                merchant = await story.repair_merchant()
                await story.show_refunds()
                await story.show_events()
                return await story.audit(merchant)
    except TimeoutError:
        raise DemoError(f"It had not finished after {PATIENCE} s.") from None


class Story:
    def __init__(self, console: Console, fleet: Fleet) -> None:
        self._console = console
        self._fleet = fleet
        # Left to choose its transport, an embedded client would follow a SAGAFLOW_BROKER_URL that happens to be set.
        self.client = Client(namespace=fleet.settings.namespace, transport=transport_for_client(fleet.settings))
        self._orders: list[asyncio.Task[Run[Order]]] = []

    async def aclose(self) -> None:
        """Stop waiting for orders, while the client is still open."""
        for order in self._orders:
            order.cancel()
        await asyncio.gather(*self._orders, return_exceptions=True)

    async def open_shop(self) -> None:
        commands = self._fleet.commands
        self._chapter("Each service runs as its own process" if len(commands) > 1 else "The shop runs as one process")
        pids = await asyncio.gather(*map(self._fleet.start, commands))
        for pid, command in zip(pids, commands.values(), strict=True):
            self._say(f"pid {pid:<7} sagaflow {' '.join(command)}")

    async def take_orders(self) -> None:
        self._chapter(f"{len(ORDERS)} orders, orchestrated and choreographed, and two crashes on the way")
        ids, half = list(ORDERS), len(ORDERS) // 2
        columns = ("  orders ended", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        # Off a terminal there is no bar, and the lines in between tell the progress.
        with Progress(*columns, console=self._console, disable=not self._console.is_terminal) as progress:
            bar = progress.add_task("", total=len(ids))
            await self._place(ids[:half], lambda: progress.advance(bar))
            await self._until(lambda: any(order.done() and not order.result().failure for order in self._orders))
            await self._crash("payments")
            await self._place(ids[half:], lambda: progress.advance(bar))
            await self._crash("orchestrator")
            await self.client.start(provision_merchant, MERCHANT, id=MERCHANT_ID)  # It goes silent meanwhile.
            self._say(f"A charge that the dead worker had claimed is taken over when its {LEASE:g} s lease ends.")
            await self._until(lambda: not self._under_way())
        runs = [order.result() for order in self._orders]
        for saga in MODES:
            self._say(saga.name)
            for outcome, count in Counter(_outcome(run) for run in runs if run.saga == saga.name).most_common():
                self._say(f"{count:>6} {outcome}")

    async def repair_merchant(self) -> Run[Merchant]:
        self._chapter("A step goes silent")
        self._say("The gateway opened a merchant's account and never answered. Nothing is undone on a guess.")
        handle = self.client.handle(provision_merchant, MERCHANT_ID)
        await handle.wait()
        output = await self._sagaflow("show", MERCHANT_ID)
        while (run := await handle.wait()).status is Status.STOPPED:
            output = await self._sagaflow(*_advice(output))
        self._say(f'\nRun "{run.id}" is {run.status}.')
        return run

    async def show_refunds(self) -> None:
        self._chapter("An order that could not be shipped is undone in reverse, with or without an orchestrator")
        for id in REFUNDED:
            await self.client.handle(ORDERS[id].saga, id).wait()  # The record of a choreography can lag.
            await self._sagaflow("show", id)

    async def show_events(self) -> None:
        self._chapter("Services react to each other's events, with no saga")
        while True:
            async with self._tables() as tables:
                if delivery := await tables.fetchrow("SELECT sku, quantity FROM incoming"):
                    break
            self._fleet.check()
            await asyncio.sleep(POLL)
        sku, quantity = delivery
        self._say(f"inventory emitted SoldOut for the last {sku}, and purchasing answered with Reordered.")
        self._say(f"inventory now expects {quantity} more.")

    async def audit(self, merchant: Run[Merchant]) -> bool:
        self._chapter("Audit of the services' own records")
        runs: list[Run[Any]] = [merchant, *(order.result() for order in self._orders)]
        async with self._tables() as tables:
            with open_gateway(self._fleet.gateway_path) as gateway:
                problems = [*_surprises(runs), *await audit(tables, gateway, runs)]
                entries = Counter(entry.kind for entry in gateway.statement())
            counts = {name: await tables.fetchval(f"SELECT count(*) FROM {name}") for name in ("parcels", "mail")}
        self._say(
            f"{entries['charge']} charges, {entries['refund']} refunds, {counts['parcels']} parcels, "
            f"{counts['mail']} mails, {entries['account']} merchant account"
        )
        if problems:
            self._say("\n".join([*problems, f"Audit FAILED: {len(problems)} discrepancies."]), "bold red")
        else:
            self._say(f"Audit passed: stock, money, parcels and mail agree with all {len(runs)} runs.", "bold green")
        return not problems

    @asynccontextmanager
    async def _tables(self) -> AsyncIterator[Any]:
        database = database_for_reading(self._fleet.settings)
        try:
            await database.open(migrate=False)
            async with database.transaction() as transaction:
                yield transaction.connection
        finally:
            await database.close()

    async def _place(self, ids: list[str], on_end: Callable[[], None]) -> None:
        starts = (self.client.start(ORDERS[id].saga, ORDERS[id].order, id=id) for id in ids)
        for handle in await asyncio.gather(*starts):
            self._orders.append(asyncio.create_task(handle.wait()))
            self._orders[-1].add_done_callback(lambda _: on_end())

    async def _crash(self, service: str) -> None:
        name = self._fleet.host_of(service)
        pid = self._fleet.kill(name)
        self._say(f"SIGKILL to {name} (pid {pid}), with {self._under_way()} orders under way", "red")
        self._say(f"{name} is back (pid {await self._fleet.start(name)})")

    def _under_way(self) -> int:
        return sum(not order.done() for order in self._orders)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._fleet.check()
            await asyncio.sleep(POLL)

    async def _sagaflow(self, *arguments: str) -> str:
        self._say(f"\n$ sagaflow {shlex.join(arguments)}", "cyan")
        output = await self._fleet.sagaflow(*arguments)
        self._say(output.rstrip())
        return output

    def _chapter(self, title: str) -> None:
        self._console.print(f"\n{title}", style="bold")

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(textwrap.indent(text, "  "), style=style)


def _advice(output: str) -> list[str]:
    """The arguments of the first command that sagaflow's output offers for a stopped run."""
    if not (found := re.search(r"^ *sagaflow ((?:settle|retry) .*)$", output, re.MULTILINE)):
        raise DemoError("The run is stopped, but sagaflow offers neither a settle nor a retry.")
    return shlex.split(found[1])


def _outcome(run: Run[Any]) -> str:
    return f"{run.status}: {run.failure.code} at {run.failure.step}" if run.failure else run.status


def _surprises(runs: Iterable[Run[Any]]) -> Iterable[str]:
    """The books also balance if every run fails, so the audit alone would pass a shop that sells nothing."""
    for run in runs:
        code = ORDERS[run.id].code if run.id in ORDERS else None
        status = Status.COMPENSATED if code else Status.COMPLETED
        if (run.status, run.failure and run.failure.code) != (status, code):
            yield f'run "{run.id}" should be {status}{f" for {code}" if code else ""}, but is {_outcome(run)}'
