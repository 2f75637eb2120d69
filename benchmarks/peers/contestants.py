"""How each peer is started."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx

from benchmarks.contest import Contestant
from benchmarks.peers import install
from benchmarks.rig import Command, Rig
from sagaflow.servers.ports import LOOPBACK, free_ports, is_listening

RESTATE, DBOS, CELERY = "Restate", "DBOS", "Celery"
ONE_SERVICE, PER_PARTICIPANT = "steps in one service", "a service per participant"


def contestants(books: bool, alone: bool) -> list[Contestant]:
    ledger = ("postgresql",) if books else ()
    variables = {"BENCH_LEDGER": "yes" if books else ""}
    # One Python process cannot fill the machine. For one saga at a time, a second only adds hand-overs.
    processes = 1 if alone else os.cpu_count() or 1
    # A Celery worker does nothing else while it waits for a commit.
    celery = partial(_celery, processes * (2 if books else 1), variables)
    return [
        *(
            Contestant(RESTATE, shape + (f" x{n}" if n > 1 else ""), partial(_restate, handler, n, variables), ledger)
            for shape, handler in ((ONE_SERVICE, "inline"), (PER_PARTICIPANT, "calling"))
            for n in sorted({1, processes})  # The better of the two counts.
        ),
        Contestant(DBOS, "steps in one process", partial(_dbos, processes, variables), ("postgresql",), in_flight=16),
        Contestant(CELERY, "a chain", celery, ("rabbitmq", *ledger), in_flight=64),
    ]


def _module(name: str, *arguments: str) -> Command:
    return [install.python(), "-m", name, *arguments]


@contextmanager
def _restate(handler: str, processes: int, variables: dict[str, str], rig: Rig) -> Iterator[Command]:
    ports = free_ports()
    node, admin, ingress, service = (next(ports) for _ in range(4))
    granian = _module("granian", "--interface=asgi", "--http=2", "--loop=uvloop", "--no-ws", f"--host={LOOPBACK}")
    settings = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_ADMIN__BIND_PORT": str(admin),
        "RESTATE_INGRESS__BIND_PORT": str(ingress),
    }

    def is_registered() -> bool:
        deployment = {"uri": f"http://{LOOPBACK}:{service}", "force": True}
        url = f"http://{LOOPBACK}:{admin}/deployments"
        if not is_listening(admin) or not is_listening(ingress):
            return False
        return httpx.post(url, json=deployment, trust_env=False, timeout=60).is_success

    with tempfile.TemporaryDirectory() as data, ExitStack() as stack:
        app = [*granian, f"--port={service}", f"--workers={processes}", "benchmarks.peers.restate_app:app"]
        stack.enter_context(rig.program("service", app, partial(is_listening, service), **variables))
        server: Command = [
            install.restate_server(),
            *("--default-num-partitions=2", "--listen-mode=tcp", "--log-filter=error", "--no-logo"),
            *(f"--bind-ip={LOOPBACK}", f"--bind-port={node}", f"--advertised-host={LOOPBACK}", f"--base-dir={data}"),
        ]
        stack.enter_context(rig.program("restate", server, is_registered, **settings))
        yield _module("benchmarks.peers.http_client", f"http://{LOOPBACK}:{ingress}/orders/{handler}")


@contextmanager
def _dbos(processes: int, variables: dict[str, str], rig: Rig) -> Iterator[Command]:
    with ExitStack() as stack:
        urls = []
        for _, port in zip(range(processes), free_ports(), strict=False):
            app = _module("benchmarks.peers.dbos_app", LOOPBACK, str(port))
            stack.enter_context(rig.program("service", app, partial(is_listening, port), **variables))
            urls.append(f"http://{LOOPBACK}:{port}/")
        yield _module("benchmarks.peers.http_client", *urls)


@contextmanager
def _celery(processes: int, variables: dict[str, str], rig: Rig) -> Iterator[Command]:
    options = ("--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat")
    worker = _module("celery", "--app=benchmarks.peers.celery_app", "worker", *options)
    with ExitStack() as stack:
        for _ in range(processes):
            stack.enter_context(rig.program("worker", worker, **variables))
        yield _module("benchmarks.peers.celery_client")
