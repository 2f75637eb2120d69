"""A PostgreSQL primary and a streaming standby, both of the test's own.

with primary_and_standby() as (primary, standby):
    primary.stop()
    standby.promote()
"""

import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sagaflow.servers.cache import POSTGRES, install
from sagaflow.servers.guard import Guard
from sagaflow.servers.ports import LOOPBACK, free_ports
from sagaflow.servers.postgres import Postgres


class Standby:
    """It has the primary's users and databases, and follows it asynchronously."""

    def __init__(self, primary, port):
        server, parts = primary._server, urlsplit(primary.url)
        self.url = parts._replace(netloc=f"{parts.username}:{parts.password}@{LOOPBACK}:{port}").geturl()
        self._bin = Path(server.command[0]).parent
        # The last of a repeated option counts.
        command = [*server.command, "-D", "standby", f"--port={port}"]
        self._server = replace(server, command=command, log=server.log.with_name("standby.log"))
        self._run("pg_basebackup", "-D", "standby", "-R", "--checkpoint=fast", "--no-sync", "-d", primary.url)

    def start(self):
        self._server.launch()
        self._server.wait_until(lambda: "ready to accept" in self._server.output())

    def promote(self):
        """Return once it takes writes."""
        self._run("pg_ctl", "promote", "-D", "standby", "--wait")

    def kill(self):
        self._server.kill()

    def _run(self, program, *arguments):
        replace(self._server, command=[self._bin / program, *arguments]).run()


@contextmanager
def primary_and_standby():
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="sagaflow-servers-")).resolve()
        stack.callback((guard := Guard(folder)).close)
        folder.chmod(0o711)
        primary = Postgres(install(POSTGRES, lambda line: None), folder / "postgres", free_ports(), guard)
        stack.callback(primary.kill)
        primary.start()
        standby = Standby(primary, next(free_ports()))
        stack.callback(standby.kill)
        standby.start()
        yield primary, standby
