"""What an orchestrator or a worker is given to work with."""

import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from structlog.typing import FilteringBoundLogger

from sagaflow.core.protocol.state import RunState
from sagaflow.logs import get_logger
from sagaflow.process.clock import DatabaseClock
from sagaflow.store.database import Database
from sagaflow.transport.contract import Transport

CONCURRENCY = 64
CONNECTIONS = 16
RETENTION = 90 * 86400.0


def fresh_id() -> str:
    """Unique, and in order of time, so that new rows sit together in an index."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def fresh_uid() -> str:
    """The same in fewer characters, since a run's uid is in each of its rows and in their indexes."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_urlsafe(9)}"


class Observer:
    """It is told what happens, for metrics. This base class does nothing."""

    def run_rested(self, run: RunState) -> None:
        pass

    def handler_ended(self, contract: str, role: str, verdict: str, seconds: float) -> None:
        pass

    def message_dead_lettered(self, queue: str) -> None:
        pass

    def database_rewound(self, cause: str) -> None:
        pass


@dataclass(kw_only=True)
class Resources:
    """All that the pipeline and the dispatcher use, besides a publisher. The test kit replaces the clock and ids."""

    namespace: str
    database: Database
    concurrency: int = CONCURRENCY
    """How many commands of one step a worker runs at once."""
    connections: int = CONNECTIONS
    """How many transactions a worker's handlers may have open. One step may take half."""
    clock: Callable[[], float]
    mint: Callable[[], str] = fresh_uid
    """Makes a new unique id."""
    log: FilteringBoundLogger = field(default_factory=get_logger)
    observer: Observer = field(default_factory=Observer)
    migrate: bool = True
    """Whether to set up sagaflow's tables and call the participants' `setup`."""


@dataclass(kw_only=True)
class Environment(Resources):
    transport: Transport
    retention: float | None = RETENTION
    """Seconds for which finished runs and inbox records are kept. None: for ever."""
    service_url: str | None = field(default=None, repr=False)
    """Set if the database is that of a participant's `db=`, and no setting names it."""
    clock: Callable[[], float] = field(init=False)
    database_clock: DatabaseClock = field(init=False)
    """What `clock` reads. `serve` keeps it in step with the database."""

    def __post_init__(self) -> None:
        self.clock = self.database_clock = DatabaseClock(self.database.runs(self.namespace).now)
