"""A database and a namespace for one benchmark, and real processes in them."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import asyncpg
import uvloop

from benchmarks.load import WrongResult, expect
from benchmarks.orders import CREATE_LEDGER, Order, expected_ledger
from sagaflow import Client, SyncClient
from sagaflow.servers import Servers
from sagaflow.servers.errors import last_lines

ROOT = Path(__file__).parent.parent
SAGAFLOW = (sys.executable, "-m", "sagaflow")
START_SECONDS, STOP_SECONDS, WAIT_SECONDS = 90, 10, 600

Command = Sequence[str | Path]


class Running(NamedTuple):
    part: str
    child: subprocess.Popen[str]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self, what: str) -> SystemExit:
        return SystemExit(
            f"The {self.part} {what}. Fix what its log names, and run again:\n{last_lines(self.output())}"
        )


class Rig:
    def __init__(self, servers: Servers, name: str, scale: float) -> None:
        self.servers, self.name, self.scale = servers, name, scale
        self.running: list[Running] = []
        self.database_url = servers.database_url
        self.sql(f'CREATE DATABASE "{name}"')
        self.database_url = urlsplit(servers.database_url)._replace(path=f"/{name}").geturl()
        urls = {"SAGAFLOW_BROKER_URL": servers.broker_url, "SAGAFLOW_DATABASE_URL": self.database_url}
        # The user's own settings could change a figure, or send a peer's traffic off this machine.
        theirs = ("SAGAFLOW_", "RESTATE_", "DBOS_", "CELERY_", "GRANIAN_", "OTEL_")
        kept = {k: v for k, v in os.environ.items() if not k.startswith(theirs) and not k.lower().endswith("_proxy")}
        self._env = {**kept, **urls, "SAGAFLOW_NAMESPACE": name}

    def another(self, suffix: str) -> "Rig":
        return Rig(self.servers, f"{self.name}_{suffix}", self.scale)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def client(self) -> Client:
        return Client(self.servers.broker_url, namespace=self.name)

    def sync_client(self) -> SyncClient:
        return SyncClient(self.servers.broker_url, namespace=self.name)

    def sql(self, query: str) -> Any:
        async def fetch() -> Any:
            connection = await asyncpg.connect(self.database_url)
            try:
                return await connection.fetchval(query)
            finally:
                await connection.close()

        return uvloop.run(fetch())

    def until(self, rows: str, count: int, every: float = 1, meanwhile: Callable[[], None] = lambda: None) -> float:
        """Seconds until `rows`, a table and perhaps a condition, has that many."""
        began = time.perf_counter()
        meanwhile()
        while (found := self.sql(f"SELECT count(*) FROM {rows}")) != count:
            if time.perf_counter() - began > WAIT_SECONDS:
                raise WrongResult(f"After {WAIT_SECONDS} s there are {found:,} rows in {rows}, and not {count:,}.")
            for running in self.running:
                if running.child.poll() is not None:
                    raise running.failure("has ended")
            time.sleep(every)
            meanwhile()
        return time.perf_counter() - began

    def create_ledger(self) -> None:
        for statement in CREATE_LEDGER:
            self.sql(statement)

    def check_ledger(self, orders: int) -> None:
        expect(f"The sum of the ledger of {self.name}", self.sql("SELECT sum(n) FROM ledger"), expected_ledger(orders))

    def start_from_file(self, saga: str, orders: int, *options: str) -> float:
        """Seconds that `start --from` takes."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "orders.jsonl")
            file.write_text("".join(Order(number=number).model_dump_json() + "\n" for number in range(orders)))
            return self.time("start", saga, "--from", str(file), *(options or ["--id-prefix=order-"]))

    def time(self, *arguments: str) -> float:
        """Seconds that a sagaflow command takes."""
        began = time.perf_counter()
        ended = subprocess.run([*SAGAFLOW, *arguments], env=self._env, cwd=ROOT, capture_output=True, text=True)
        if ended.returncode:
            raise SystemExit(f"sagaflow {arguments[0]} failed:\n{ended.stderr}")
        return time.perf_counter() - began

    @contextmanager
    def process(self, *arguments: str, ready: str = '"ready"') -> Iterator[Running]:
        with self.program(arguments[0], [*SAGAFLOW, *arguments], ready) as running:
            yield running

    @contextmanager
    def serving(self, app: str) -> Iterator[None]:
        with self.process("orchestrator", app), self.process("worker", app):
            yield

    @contextmanager
    def program(
        self, part: str, command: Command, ready: str | Callable[[], bool] = '"ready"', **variables: str
    ) -> Iterator[Running]:
        """Run a program for the length of the block. `ready` is a test, or words that appear in its log."""
        with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as output:
            pipe, env = subprocess.PIPE, {**self._env, **variables}
            stdout = pipe if part == "client" else output
            child = subprocess.Popen(command, env=env, cwd=ROOT, stdin=pipe, stdout=stdout, stderr=output, text=True)
            self.running.append(running := Running(part, child, log))
            try:
                deadline = time.monotonic() + START_SECONDS
                while not (ready() if callable(ready) else ready in running.output()):
                    if child.poll() is not None or time.monotonic() > deadline:
                        raise running.failure("did not start")
                    time.sleep(0.05)
                yield running
            finally:
                self.running.remove(running)
                child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.communicate(timeout=STOP_SECONDS)
                child.kill()
                child.wait()
