"""What an orchestrator or a worker is given to work with."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sagaflow.store.database import Database
from sagaflow.transport.contract import Transport
from sagaflow.transport.topology import Topology

POLL = 0.2
"""How often a process looks for runs, or parked commands, whose time has come."""


def fresh_id() -> str:
    """Unique, and in order of time, so that new rows sit together in an index."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


@dataclass
class Environment:
    namespace: str
    transport: Transport
    database: Database
    concurrency: int = 64
    """How many commands of one step a worker runs at once."""
    connections: int = 16
    """How many transactions a worker's handlers may have open. One step may take half."""
    clock: Callable[[], float] = time.time
    mint: Callable[[], str] = fresh_id
    topology: Topology = field(init=False)

    def __post_init__(self) -> None:
        self.topology = Topology(self.namespace)
