"""Who runs which workload."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from benchmarks.contest import Contestant
from benchmarks.peers import contestants as peers
from benchmarks.rig import Command, Rig

SAGAFLOW, APART, TOGETHER, CHOREOGRAPHED = "sagaflow", "apart", "together", "choreographed"
BATCH = f"{TOGETHER}, batch handlers"
SYSTEMS = (SAGAFLOW, peers.RESTATE, peers.DBOS, peers.CELERY)

# A peer has no batch handlers and no choreography, so those two are measured beside its plain form.
CONTESTS = {"empty": "empty", "ledger": "ledger", "batch": "ledger", "alone": "alone", "choreographed": "alone"}


def sagaflow(app: str, shape: str, saga: str = "order", *, processes: int = 1) -> Contestant:
    """`processes` is the number of `sagaflow run` processes, or else of orchestrators."""

    @contextmanager
    def start(rig: Rig) -> Iterator[Command]:
        roles = ["run"] * processes if shape.startswith(TOGETHER) else ["orchestrator"] * processes + ["worker"]
        with ExitStack() as stack:
            for role in roles:
                stack.enter_context(rig.process(role, app))
            yield [sys.executable, "-m", "benchmarks.client", saga]

    return Contestant(SAGAFLOW, shape, start, ("postgresql", "rabbitmq"))


APPS, CORES = "benchmarks.workloads", os.cpu_count() or 1
OURS = {
    "empty": [sagaflow(f"{APPS}:empty", APART), sagaflow(f"{APPS}:empty", TOGETHER, processes=CORES)],
    "ledger": [sagaflow(f"{APPS}:ledger", APART), sagaflow(f"{APPS}:ledger", TOGETHER, processes=CORES)],
    "batch": [sagaflow(f"{APPS}:batch", BATCH, processes=CORES)],
    "alone": [sagaflow(f"{APPS}:empty", APART), sagaflow(f"{APPS}:empty", TOGETHER)],
    "choreographed": [sagaflow(f"{APPS}:choreographed", CHOREOGRAPHED, "chained_order")],
}


def contestants(contest: str, workloads: list[str]) -> list[Contestant]:
    books, alone = contest == "ledger", contest == "alone"
    ours = [each for name in workloads if CONTESTS[name] == contest for each in OURS[name]]
    everyone = ours + peers.contestants(books, alone)
    return [replace(each, books=books, in_flight=1 if alone else each.in_flight) for each in everyone]
