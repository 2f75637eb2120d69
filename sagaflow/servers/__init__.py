"""A private RabbitMQ and PostgreSQL on loopback, with no Docker, for demos, benchmarks and tests."""

from sagaflow.servers.errors import ServersUnavailable
from sagaflow.servers.launcher import Servers

__all__ = ["Servers", "ServersUnavailable"]
