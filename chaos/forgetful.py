"""The inventory with deduplication broken on purpose: each process knows only the commands that it has seen."""

import os

from sagaflow.core.protocol import keys, messages
from workers.inventory import app

__all__ = ["app"]

vars(messages)["record_key"] = lambda *parts: f"{keys.record_key(*parts)}/{os.getpid()}"
