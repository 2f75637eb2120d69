"""What a soak or a test needs of PostgreSQL beyond one server: another server, a standby, and the server's tools."""

import re
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sagaflow.servers.cache import POSTGRES, install
from sagaflow.servers.guard import Guard
from sagaflow.servers.ports import LOOPBACK, free_ports
from sagaflow.servers.postgres import Postgres
from sagaflow.servers.process import Process

CATCH_UP_SECONDS = 60


@contextmanager
def private_postgres() -> Iterator[Postgres]:
    """A server that is running, and that is removed afterwards."""
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="sagaflow-servers-")).resolve()
        stack.callback((guard := Guard(folder)).close)
        folder.chmod(0o711)
        server = Postgres(install(POSTGRES, lambda line: None), folder / "postgres", free_ports(), guard)
        stack.callback(server.kill)
        server.start()
        yield server


def run_tool(postgres: Postgres, program: str, *arguments: str) -> str:
    """Run one of PostgreSQL's programs in the server's folder and as its user. Return what it printed."""
    server = postgres._server
    command: list[str | Path] = [Path(server.command[0]).with_name(program), *arguments]
    tool = replace(server, title=program, command=command, log=server.log.with_name("tools.log"))
    tool.run()
    return tool.output().strip()


class Standby:
    """It has the primary's users and databases, and follows it asynchronously. Its methods block."""

    def __init__(self, primary: Postgres) -> None:
        server, parts, port = primary._server, urlsplit(primary.url), next(free_ports())
        self.url = parts._replace(netloc=f"{parts.username}:{parts.password}@{LOOPBACK}:{port}").geturl()
        self._primary = primary
        # The last of a repeated option counts.
        command = [*server.command, "-D", "standby", f"--port={port}", "--wal_retrieve_retry_interval=200ms"]
        self._server = replace(server, command=command, log=server.log.with_name("standby.log"))

    def start(self) -> None:
        """Make a new copy of the primary, and return once it takes queries."""
        # The slot keeps the log that the standby has yet to fetch, even through a crash of the primary.
        options = ("--write-recovery-conf", "--create-slot", "--slot=standby", "--checkpoint=fast", "--no-sync")
        run_tool(self._primary, "pg_basebackup", "-D", "standby", *options, "-d", self._primary.url)
        _start_read_only(self._server)

    def kill(self) -> None:
        self._server.kill()

    def promote(self) -> None:
        """Return once it takes writes, at its own address."""
        self._promote("standby")

    def wait_for_streaming(self) -> None:
        self._wait_for("EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')")

    def wait_for_shutdown_record(self) -> None:
        """Return once it has replayed the last thing that the stopped primary wrote, so that nothing is lost."""
        control = run_tool(self._primary, "pg_controldata", "data")
        (last,) = re.findall(r"state: +shut down\n.*Latest checkpoint location: +(\S+)", control, re.DOTALL)
        self._wait_for(f"pg_last_wal_replay_lsn() > '{last}'")

    def stop_following(self) -> None:
        """Return once it receives nothing more from the primary."""
        self._ask("ALTER SYSTEM SET primary_conninfo = ''")
        self._ask("SELECT pg_reload_conf()")
        self._wait_for("NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")

    def take_over(self, read_only_for: float = 0) -> None:
        """Take the port and the folder of the primary, which must be down, and be promoted after those seconds.

        From then on the primary's object stands for this server, and `start` makes a new standby of it.
        """
        self.stop_following()
        self._server.end(signal.SIGINT)
        folder = self._server.folder
        shutil.rmtree(folder / "data")
        (folder / "standby").rename(folder / "data")
        _start_read_only(self._primary._server)
        time.sleep(read_only_for)
        self._promote("data")

    def _promote(self, folder: str) -> None:
        run_tool(self._primary, "pg_ctl", "promote", "-D", folder, "--wait")

    def _ask(self, query: str) -> str:
        return run_tool(self._primary, "psql", "--no-psqlrc", "-At", "-d", self.url, "-c", query)

    def _wait_for(self, condition: str) -> None:
        give_up = time.monotonic() + CATCH_UP_SECONDS
        while self._ask(f"SELECT {condition}") != "t":
            if time.monotonic() > give_up:
                raise TimeoutError(f"After {CATCH_UP_SECONDS} s, this is still false on the standby: {condition}")
            time.sleep(0.05)


def _start_read_only(server: Process) -> None:
    server.launch()
    server.wait_until(lambda: "ready to accept read-only" in server.output())


@contextmanager
def standby_of(primary: Postgres) -> Iterator[Standby]:
    standby = Standby(primary)
    try:
        standby.start()
        yield standby
    finally:
        standby.kill()
