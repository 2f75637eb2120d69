"""The exception that the server launcher raises, and helpers for its messages."""

from sagaflow.core.protocol.errors import SagaflowError

USE_YOUR_OWN = "set SAGAFLOW_BROKER_URL and SAGAFLOW_DATABASE_URL to servers of your own"


class ServersUnavailable(SagaflowError):
    """The private servers cannot be installed, started or controlled on this machine."""


def last_lines(output: str, count: int = 12) -> str:
    """The end of a program's output, indented for quoting in a message."""
    lines = [line for line in output.splitlines() if line.strip()]
    return "\n".join(f"    {line[:300]}" for line in lines[-count:]) or "    (no output)"
