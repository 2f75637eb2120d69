"""A database and a namespace for one benchmark, and real processes in them."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import asyncpg
import uvloop

from sagaflow import Client
from sagaflow.servers import Servers


class Running(NamedTuple):
    pid: int
    log: Path


class Rig:
    def __init__(self, servers: Servers, name: str) -> None:
        self.database_url = servers.database_url
        uvloop.run(self.sql(f"CREATE DATABASE {name}"))
        self.database_url = urlsplit(servers.database_url)._replace(path=f"/{name}").geturl()
        self._broker_url, self._name = servers.broker_url, name
        urls = {"SAGAFLOW_BROKER_URL": servers.broker_url, "SAGAFLOW_DATABASE_URL": self.database_url}
        self._env = {**os.environ, **urls, "SAGAFLOW_NAMESPACE": name}

    def client(self) -> Client:
        return Client(self._broker_url, namespace=self._name)

    async def sql(self, query: str) -> Any:
        connection = await asyncpg.connect(self.database_url)
        try:
            return await connection.fetchval(query)
        finally:
            await connection.close()

    def time(self, *arguments: str) -> float:
        """Seconds that a command takes."""
        began = time.perf_counter()
        command = [sys.executable, "-m", "sagaflow", *arguments]
        if (ended := subprocess.run(command, env=self._env, check=False, capture_output=True, text=True)).returncode:
            raise SystemExit(f"sagaflow {arguments[0]} failed:\n{ended.stderr}")
        return time.perf_counter() - began

    @contextmanager
    def process(self, *arguments: str) -> Iterator[Running]:
        with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as output:
            command = [sys.executable, "-m", "sagaflow", *arguments]
            with subprocess.Popen(command, env=self._env, stderr=output) as child:
                try:
                    while b'"ready"' not in log.read_bytes():
                        if child.poll() is not None:
                            raise SystemExit(f"The {arguments[0]} did not start:\n{log.read_text()}")
                        time.sleep(0.05)
                    yield Running(child.pid, log)
                finally:
                    child.terminate()
