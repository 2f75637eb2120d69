"""Orchestrators on a database that can be dumped and restored, and workers on another that loses nothing."""

import asyncio
import subprocess

from sagaflow import App, Signal
from sagaflow.servers.cache import POSTGRES, install
from tests.cli.support import Deployment
from tests.site import A, B, C, Shop, Site, blank, until

approval = Signal("approval", bool)


def approved(name="order"):
    return blank(name).step(A).wait(approval, require=lambda yes: yes).step(B).step(C)


class Split:
    """`site` has the runs, and `shop_site` has the inbox and the effects."""

    def __init__(self, site, inbox_url, folder):
        self.site, self.folder, self.shop = site, folder, Shop(transactional=True)
        self.shop_site = Site(site.stack, site.settings.broker_url, inbox_url, site.settings.namespace)
        self.effects, self.client = self.shop_site.effects, site.client
        self.terminal = site.stack.enter_context(
            Deployment(folder, site.settings.broker_url, site.settings.database_url)
        )

    async def cli(self, *arguments, **env):
        env = {"SAGAFLOW_NAMESPACE": self.site.settings.namespace, **env}
        return await asyncio.to_thread(self.terminal.cli, *arguments, env=env)

    async def history_check(self, **env):
        findings = (await self.cli("doctor", "--json", **env)).json()
        return [(finding["ok"], finding["text"]) for finding in findings if finding["check"] == "history"]

    async def _tool(self, site, program, *arguments):
        command = [install(POSTGRES, print) / "bin" / program, "-d", site.settings.database_url, *arguments]
        await asyncio.to_thread(subprocess.run, command, check=True)

    async def dump(self):
        await self._tool(self.site, "pg_dump", "--format=custom", "--file", self.folder / "dump")

    async def restore(self, to=None):
        await self._tool(
            to or self.site, "pg_restore", "--clean", "--if-exists", "--single-transaction", self.folder / "dump"
        )

    async def codes(self):
        """The status of each run on record, or the code with which it is stopped."""
        runs = (await self.cli("list", "--json", "--limit", "10000")).json()
        return {run["id"]: run["failure"]["code"] if run["status"] == "stopped" else run["status"] for run in runs}

    async def until_codes(self, wanted):
        seen = [None]

        async def are_there():
            seen[0] = await self.codes()
            return seen[0] == wanted

        try:
            await until(are_there)
        except TimeoutError:
            assert seen[0] == wanted

    async def until_waiting(self, *ids):
        async def are_waiting():
            return len(await self.site.sql("SELECT 1 FROM sagaflow.runs WHERE step = 'approval'")) >= len(ids)

        await until(are_waiting)


app = App(sagas=[approved()])
