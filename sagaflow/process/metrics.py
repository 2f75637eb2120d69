"""Prometheus metrics of one process, and the health that /healthz and /readyz read from them.

With several processes, PROMETHEUS_MULTIPROC_DIR must be set before this module is imported.
"""

import os
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, multiprocess

from sagaflow.core.protocol.state import RunState
from sagaflow.core.protocol.status import FINAL
from sagaflow.process.environment import Observer

HEARTBEAT_INTERVAL = 0.25
READY_FOR = 5.0
ALIVE_FOR = 60.0
"""An event loop that has been blocked for longer than this fails /healthz."""
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300, 1800, 3 * 3600, 86400)


class Metrics(Observer):
    """Records this process's activity as Prometheus metrics. Create only one instance in each process."""

    def __init__(self) -> None:
        runs = Counter("sagaflow_runs", "Runs that have ended or stopped.", ["saga", "status", "reason"])
        run_seconds = Histogram("sagaflow_run_seconds", "From a run's start to its end.", ["saga"], buckets=_BUCKETS)
        calls = Counter("sagaflow_handler_calls", "Calls of handlers, by how they ended.", ["step", "role", "ending"])
        handler_seconds = Histogram("sagaflow_handler_seconds", "Time in handlers.", ["step", "role"], buckets=_BUCKETS)
        self._runs, self._run_seconds = cache(runs.labels), cache(run_seconds.labels)
        self._calls, self._handler_seconds = cache(calls.labels), cache(handler_seconds.labels)
        self._dead_lettered = Counter("sagaflow_messages_buried", "Messages moved to dead letters.", ["queue"])
        self._rewinds = Counter("sagaflow_rewinds", "Restores and promotions of the database.", ["cause"])
        self._heartbeat = Gauge("sagaflow_pulse_seconds", "When the event loop last ran.", multiprocess_mode="liveall")
        self._ready = Gauge("sagaflow_ready_seconds", "When it was last consuming, or 0.", multiprocess_mode="liveall")
        self.heartbeat(ready=False)

    def heartbeat(self, *, ready: bool) -> None:
        self._heartbeat.set(now := time.time())
        self._ready.set(now if ready else 0)

    def run_rested(self, run: RunState) -> None:
        origin, head = run.origin, run.head
        self._runs(origin.saga, head.status.value, head.reason.value if head.reason else "").inc()
        if head.status in FINAL:
            self._run_seconds(origin.saga).observe(head.updated_at - origin.started_at)

    def handler_ended(self, contract: str, role: str, verdict: str, seconds: float) -> None:
        self._calls(contract, role, verdict.lower()).inc()
        self._handler_seconds(contract, role).observe(seconds)

    def message_dead_lettered(self, queue: str) -> None:
        self._dead_lettered.labels(queue).inc()

    def database_rewound(self, cause: str) -> None:
        self._rewinds.labels(cause).inc()


def process_registry() -> CollectorRegistry:
    """Return the registry of this process's metrics or, in multiprocess mode, the metrics of all its children."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return REGISTRY
    multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
    return registry


def is_healthy(registry: CollectorRegistry) -> bool:
    return all(age < ALIVE_FOR for age in _ages(registry, "sagaflow_pulse_seconds"))


def is_ready(registry: CollectorRegistry, processes: int) -> bool:
    return sum(age < READY_FOR for age in _ages(registry, "sagaflow_ready_seconds")) >= processes


def _ages(registry: CollectorRegistry, name: str) -> Iterator[float]:
    families: Any = (family for family in registry.collect() if family.name == name)
    return (abs(time.time() - sample.value) for family in families for sample in family.samples)
