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
            proxy_headers=False,  # The peer's own address decides whether a request is local.
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=GRACE,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals. uvicorn would raise them again at the end, and so exit with 143."""
        yield
