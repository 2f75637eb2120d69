"""Who runs which workload."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchmarks.contest import Contestant
from benchmarks.peers import contestants as peers
from benchmarks.rig import Command, Rig

SAGAFLOW, BATCH, CHOREOGRAPHED = "sagaflow", "batch handlers", "choreographed"
SYSTEMS = (SAGAFLOW, peers.RESTATE, peers.DBOS, peers.CELERY)

# A peer has no batch handlers and no choreography, so those two are measured beside its plain form.
CONTESTS = {"empty": "empty", "ledger": "ledger", "batch": "ledger", "alone": "alone", "choreographed": "alone"}


def sagaflow(app: str, shape: str = "", saga: str = "order") -> Contestant:
    @contextmanager
    def start(rig: Rig) -> Iterator[Command]:
        with rig.serving(app):
            yield [sys.executable, "-m", "benchmarks.client", saga]

    return Contestant(SAGAFLOW, shape, start, ("postgresql", "rabbitmq"))


OURS = {
    "empty": sagaflow("benchmarks.workloads:empty"),
    "ledger": sagaflow("benchmarks.workloads:ledger"),
    "batch": sagaflow("benchmarks.workloads:batch", BATCH),
    "alone": sagaflow("benchmarks.workloads:empty"),
    "choreographed": sagaflow("benchmarks.workloads:choreographed", CHOREOGRAPHED, "chained_order"),
}


def contestants(contest: str, workloads: list[str]) -> list[Contestant]:
    books, alone = contest == "ledger", contest == "alone"
    everyone = [OURS[name] for name in workloads if CONTESTS[name] == contest] + peers.contestants(books, alone)
    return [replace(each, books=books, in_flight=1 if alone else each.in_flight) for each in everyone]
