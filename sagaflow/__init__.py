"""Sagas on RabbitMQ and PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagaflow.core.app import App
    from sagaflow.core.context import BatchContext, Context, TxContext
    from sagaflow.core.errors import (
        ConfigurationError,
        Conflict,
        DefinitionError,
        Failed,
        InvalidInput,
        NotFound,
        Refused,
        SagaflowError,
        TryAgain,
        Unavailable,
        WaitTimeout,
    )
    from sagaflow.core.events import RunAbandoned, RunCompensated, RunCompleted, RunStopped
    from sagaflow.core.participant import Participant
    from sagaflow.core.saga import Saga
    from sagaflow.core.state import Failure, Reason, Status
    from sagaflow.core.step import Retry, Signal, Step
    from sagaflow.core.view import Run, RunData, StepStatus
    from sagaflow.runtime.client import Client
    from sagaflow.runtime.handle import Handle
    from sagaflow.runtime.process import running
    from sagaflow.runtime.sync import SyncClient, SyncHandle

__all__ = [
    "App",
    "BatchContext",
    "Client",
    "ConfigurationError",
    "Conflict",
    "Context",
    "DefinitionError",
    "Failed",
    "Failure",
    "Handle",
    "InvalidInput",
    "NotFound",
    "Participant",
    "Reason",
    "Refused",
    "Retry",
    "Run",
    "RunAbandoned",
    "RunCompensated",
    "RunCompleted",
    "RunData",
    "RunStopped",
    "Saga",
    "SagaflowError",
    "Signal",
    "Status",
    "Step",
    "StepStatus",
    "SyncClient",
    "SyncHandle",
    "TryAgain",
    "TxContext",
    "Unavailable",
    "WaitTimeout",
    "running",
]

# Lightest first. Names load on first use, so that a module of contracts pulls in no network library.
_HOMES = (
    "core.errors",
    "core.step",
    "core.state",
    "core.view",
    "core.events",
    "core.saga",
    "core.context",
    "core.participant",
    "core.app",
    "runtime.client",
    "runtime.sync",
    "runtime.process",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            for home in _HOMES:
                if value := getattr(import_module(f"sagaflow.{home}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'sagaflow' has no attribute {name!r}")
