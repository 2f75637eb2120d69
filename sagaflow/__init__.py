"""Sagas on RabbitMQ and PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sagaflow.client.client import Client
    from sagaflow.client.handle import Handle
    from sagaflow.client.sync import SyncClient, SyncHandle
    from sagaflow.core.definition.app import App
    from sagaflow.core.definition.context import BatchContext, Context, TxContext
    from sagaflow.core.definition.events import RunAbandoned, RunCompensated, RunCompleted, RunStopped
    from sagaflow.core.definition.participant import Participant
    from sagaflow.core.definition.run_view import Page, Run, RunData
    from sagaflow.core.definition.saga import Saga
    from sagaflow.core.definition.step import Signal, Step
    from sagaflow.core.protocol.errors import (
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
    from sagaflow.core.protocol.plan import Retry
    from sagaflow.core.protocol.report import StepStatus
    from sagaflow.core.protocol.status import Failure, Reason, Status
    from sagaflow.core.values.guards import is_stored
    from sagaflow.serving import running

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
    "Page",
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
    "is_stored",
    "running",
]

# Lightest first. Names load on first use, so that a module of contracts pulls in no network library.
_HOMES = (
    "core.protocol.errors",
    "core.protocol.status",
    "core.protocol.plan",
    "core.protocol.report",
    "core.values.guards",
    "core.definition.step",
    "core.definition.run_view",
    "core.definition.events",
    "core.definition.saga",
    "core.definition.context",
    "core.definition.participant",
    "core.definition.app",
    "client.client",
    "client.sync",
    "serving",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            for home in _HOMES:
                if value := getattr(import_module(f"sagaflow.{home}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'sagaflow' has no attribute {name!r}")
