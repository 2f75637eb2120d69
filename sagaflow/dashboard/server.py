"""Serving the dashboard with uvicorn."""

from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from sagaflow.dashboard.app import Dashboard

GRACE = 5


class Server(uvicorn.Server):
    def __init__(self, dashboard: Dashboard) -> None:
        config = uvicorn.Config(
            dashboard,
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,  # Only the socket's peer address may decide whether a request is local.
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=GRACE,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the CLI command. uvicorn would re-raise them at shutdown, making the exit code 143."""
        yield
