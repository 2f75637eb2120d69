"""Prometheus metrics of a whole namespace."""

import asyncio
import time

from prometheus_client.core import GaugeMetricFamily, Metric

from sagaflow.core.protocol.errors import SagaflowError
from sagaflow.ops import recovery
from sagaflow.ops.console import open_console
from sagaflow.ops.queues import queue_health
from sagaflow.settings import Settings

FRESH_FOR = 5.0


class NamespaceCollector:
    """Collects gauges for the runs and queues of the whole namespace.

    Every orchestrator reports the same values, so a Prometheus query should take their maximum and not their sum.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._last: tuple[float, list[Metric]] = (-float("inf"), [])

    def collect(self) -> list[Metric]:
        if time.monotonic() - self._last[0] > FRESH_FOR:
            up = GaugeMetricFamily("sagaflow_site_up", "Whether the database and the broker could be read.")
            try:
                families = asyncio.run(asyncio.wait_for(self._read(), 8))
            except (SagaflowError, TimeoutError):
                families = []
            up.add_metric([], bool(families))
            self._last = time.monotonic(), [up, *families]
        return self._last[1]

    async def _read(self) -> list[Metric]:
        async with open_console(self._settings) as console:
            standing, health = await console.admin.standing(), await queue_health(console, count_dead=False)
            incidents = await recovery.incidents(console)
        live = GaugeMetricFamily(
            "sagaflow_live_runs", "Runs that have not ended.", labels=["saga", "status", "reason", "step"]
        )
        for row in standing:
            live.add_metric([row.saga, row.status, row.reason or "", row.step or ""], row.runs)
        held = GaugeMetricFamily("sagaflow_saga_held", "It waits for its participants' answers.", labels=["saga"])
        rewound = GaugeMetricFamily(
            "sagaflow_rewound_to_seconds", "The time that the database last went back to.", labels=["subject", "cause"]
        )
        for one in incidents:
            rewound.add_metric([one.subject, one.cause], one.whole_until.timestamp())
        sagas = {queue.subject for queue in health.queues if queue.kind == "requests"}
        for saga in sorted(sagas | (problems := {one.subject for one in incidents if one.problem})):
            held.add_metric([saga], saga in problems)
        families: list[Metric] = [
            live,
            held,
            rewound,
            GaugeMetricFamily("sagaflow_dead_letters", "Messages in dead letters.", health.dead_letters),
        ]
        # The database always knows the first two, so None means that no command waits. From the broker it is unknown.
        for name, text, default in (
            ("outstanding", "Commands with no outcome yet.", 0),
            ("oldest_seconds", "Age of the oldest such command.", 0),
            ("ready", "Messages that no consumer has taken.", None),
            ("consumers", "Consumers of the queue.", None),
        ):
            families.append(family := GaugeMetricFamily(f"sagaflow_queue_{name}", text, labels=["queue"]))
            for queue in health.queues:
                value = getattr(queue, name)
                if (value := default if value is None else value) is not None:
                    family.add_metric([queue.queue], value)
        return families
