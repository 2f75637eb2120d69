"""Serves /healthz, /readyz and /metrics for `--http`.

The server runs on its own thread, so that it responds even while the event loop is blocked.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.registry import Collector

from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.logs import get_logger
from sagaflow.process import metrics


@contextmanager
def serve_probes(address: tuple[str, int], processes: int, namespace: Collector | None) -> Iterator[None]:
    """Serve the endpoints during the `with` block. If `namespace` is given, /metrics includes its metrics too."""
    own, shared = metrics.process_registry(), CollectorRegistry()
    if namespace:
        shared.register(namespace)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/healthz":
                    self._verdict(metrics.is_healthy(own), "ok", "an event loop is blocked")
                case "/readyz":
                    self._verdict(metrics.is_ready(own, processes), "ready", "not consuming")
                case "/metrics":
                    self._send(200, generate_latest(own) + generate_latest(shared), CONTENT_TYPE_LATEST)
                case _:
                    self._send(404, b"Try /healthz, /readyz or /metrics.\n")

        def _verdict(self, ok: bool, fine: str, fault: str) -> None:
            self._send(200 if ok else 503, f"{fine if ok else fault}\n".encode())

        def _send(self, code: int, body: bytes, kind: str = "text/plain") -> None:
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            get_logger().debug("a probe's request failed", exc_info=True)

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot serve --http on {address[0]}:{address[1]}: {error}. Choose another."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="sagaflow-http", daemon=True).start()
        get_logger().info("serving http", host=address[0], port=server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
