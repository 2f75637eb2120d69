"""The shop's processes, started and asked through the same command line that an operator uses."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from demo import DemoError
from sagaflow.servers.errors import last_lines
from sagaflow.servers.guard import Guard
from sagaflow.settings import Settings
from workers.gateway import PATH_VARIABLE

ROOT = Path(__file__).resolve().parent.parent
SAGAFLOW = (sys.executable, "-m", "sagaflow")
WORKERS = ("inventory", "payments", "shipping", "notifications", "purchasing")
"""Those that the story needs."""
SERVICES = {
    "orchestrator": ("orchestrator", "workers.orders:app"),
    **{name: ("worker", f"workers.{name}:app") for name in WORKERS},
}
EMBEDDED = {"dev": ("dev", "workers.shop:app", "--no-dashboard")}
POLL = 0.05
STOP_SECONDS = 30


class Fleet:
    """Leaving its `with` block kills the processes and removes their files. So does the death of the demo.

    With no servers, it is one `sagaflow dev` on a SQLite file.
    """

    def __init__(self, servers: Settings | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="sagaflow-demo-"))
        self._guard = Guard(self.folder)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.gateway_path = self.folder / "gateway.db"
        self.commands = SERVICES if servers else EMBEDDED
        self.settings = settings = servers or Settings(
            broker_url="", database_url=f"sqlite:///{(self.folder / 'shop.db').as_posix()}", namespace="demo"
        )
        self._env = {
            **os.environ,
            "SAGAFLOW_BROKER_URL": settings.broker_url,
            "SAGAFLOW_DATABASE_URL": settings.database_url,
            "SAGAFLOW_NAMESPACE": settings.namespace,
            PATH_VARIABLE: str(self.gateway_path),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._processes):
            self.kill(name)
        self._guard.close()

    def host_of(self, service: str) -> str:
        """The name of the process that the service runs in."""
        return service if service in self.commands else "dev"

    async def start(self, name: str, program: tuple[str, ...] = SAGAFLOW, /, **env: str) -> int:
        """Return the process's id once it is ready. `program` is what its command's arguments are given to."""
        return await self._start(name, (*program, *self.commands[name]), **env)

    async def start_dashboard(self) -> str:
        """Return its URL."""
        await self._start("dashboard", (*SAGAFLOW, "dashboard", "--http", "127.0.0.1:0"))
        return str(re.findall(r'"url": ?"([^"]+)"', self.output("dashboard"))[0])

    async def _start(self, name: str, command: tuple[str, ...], **env: str) -> int:
        with self._log(name).open("ab") as log, self._log(name).open("rb") as reader:
            reader.seek(log.tell())
            process, said = self._spawn(command, log, env), b""
            self._processes[name] = process
            while not re.search(rb'"event": ?"ready"', said := said + reader.read()):
                self.check(name)
                await asyncio.sleep(POLL)
        return process.pid

    def signal(self, name: str, number: int) -> None:
        self._processes[name].send_signal(number)

    def kill(self, name: str) -> int:
        """SIGKILL the process, and return the id that it had."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()
        self._guard.forget(process.pid)
        return process.pid

    async def stop(self, name: str) -> None:
        """Let the process drain, as a deploy does, and kill it if that takes too long."""
        self.check(name)
        self.signal(name, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._processes[name].wait, STOP_SECONDS)
        self.kill(name)

    def output(self, name: str) -> str:
        """What every process of this name has logged."""
        return self._log(name).read_text(errors="replace")

    def check(self, *names: str) -> None:
        """Raise if one of these processes, or else any, has ended by itself."""
        for name in names or self._processes:
            if (status := self._processes[name].poll()) is not None:
                log = last_lines(self.output(name))
                raise DemoError(f'The process "{name}" exited with status {status}. From its log:\n{log}')

    async def sagaflow(self, *arguments: str) -> str:
        """Run one command, and return what it printed."""
        done = await asyncio.to_thread(
            subprocess.run,
            [*SAGAFLOW, *arguments],
            cwd=ROOT,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            command = " ".join(arguments)
            raise DemoError(f"`sagaflow {command}` exited with status {done.returncode}:\n{last_lines(done.stderr)}")
        return done.stdout

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def _spawn(self, command: tuple[str, ...], log: IO[bytes], env: dict[str, str]) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**self._env, **env},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches the demo alone, which then cleans up in order.
        )
        if sys.platform != "win32":  # The guard signals process groups, which Windows lacks.
            self._guard.watch(process.pid, signal.SIGKILL)
        return process
