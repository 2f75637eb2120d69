"""The web dashboard: an ASGI app over `sagaflow.ops`."""

from sagaflow.dashboard.access import BasicAuth
from sagaflow.dashboard.app import Dashboard

__all__ = ["BasicAuth", "Dashboard"]
