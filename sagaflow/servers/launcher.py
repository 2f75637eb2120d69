"""Starts both servers together and removes every trace of them afterwards."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from sagaflow.servers.cache import POSTGRES, RABBITMQ, install
from sagaflow.servers.errors import USE_YOUR_OWN, ServersUnavailable
from sagaflow.servers.guard import Guard
from sagaflow.servers.ports import free_ports
from sagaflow.servers.postgres import Postgres
from sagaflow.servers.rabbitmq import Cluster, RabbitMQ, TlsFiles


class Servers:
    """A RabbitMQ and a PostgreSQL that exist, with their data, for the length of a `with` block.

    Args:
        nodes: How many nodes the broker has. `broker_url` names them all.
        tls: CA, certificate and key files for an extra amqps listener. The certificate should name
            `localhost`. By default there is no such listener.
        progress: Called with a line of text before each download. By default nothing is reported.
    """

    nodes: list[RabbitMQ]
    rabbitmq: RabbitMQ
    """The first node."""
    postgres: Postgres

    def __init__(
        self, *, nodes: int = 1, tls: TlsFiles | None = None, progress: Callable[[str], object] | None = None
    ) -> None:
        self._size = nodes
        self._tls = tls
        self._progress = progress or (lambda line: None)

    @property
    def broker_url(self) -> str:
        return ",".join(node.url for node in self.nodes)

    @property
    def database_url(self) -> str:
        return self.postgres.url

    @property
    def tls_broker_url(self) -> str:
        if self.rabbitmq.tls_url is None:
            raise ServersUnavailable(
                "This broker has no TLS listener. Use Servers(tls=(ca_file, cert_file, key_file))."
            )
        return self.rabbitmq.tls_url

    def __enter__(self) -> Self:
        if sys.platform == "win32":
            raise ServersUnavailable(
                f"conda-forge has no RabbitMQ for Windows.\nRun this under WSL, or {USE_YOUR_OWN}."
            )
        with ExitStack() as cleanup:
            try:
                self._start(cleanup)
            except OSError as error:
                raise ServersUnavailable(
                    f"Cannot start the servers: {error}.\nFix that and try again, or {USE_YOUR_OWN}."
                ) from error
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def _start(self, cleanup: ExitStack) -> None:
        rabbitmq_prefix = install(RABBITMQ, self._progress)
        postgres_prefix = install(POSTGRES, self._progress)
        folder = Path(tempfile.mkdtemp(prefix="sagaflow-servers-")).resolve()
        guard = Guard(folder)
        cleanup.callback(guard.close)
        if os.geteuid() == 0:
            folder.chmod(0o711)  # Let PostgreSQL's user traverse this folder without listing it.
        ports = free_ports()

        # The clean-up kills the servers. Their data is about to be removed, so a clean shutdown would only be slower.
        cluster = Cluster(rabbitmq_prefix, folder, ports, guard, self._size)
        cleanup.callback(cluster.epmd.kill)
        self.nodes = [RabbitMQ(cluster, name, self._tls) for name in cluster.names]
        self.rabbitmq = self.nodes[0]
        for node in self.nodes:
            cleanup.callback(node.kill)
            node.launch()  # Do not wait yet, so that the node boots while PostgreSQL is set up.
        self.postgres = Postgres(postgres_prefix, folder / "postgres", ports, guard)
        cleanup.callback(self.postgres.kill)
        self.postgres.start()
        for node in self.nodes:
            node.start()
