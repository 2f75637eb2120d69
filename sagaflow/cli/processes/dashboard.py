"""The `dashboard` command, and the dashboard server that `sagaflow dev` runs in its own process."""

import socket
import threading
from typing import TYPE_CHECKING, Any

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.options import Address, with_connection_options
from sagaflow.process.exit_codes import Exit

if TYPE_CHECKING:
    from sagaflow.dashboard.server import Server

LOOPBACK, PORT = "127.0.0.1", 8420


@click.command(short_help="Serve the web dashboard.")
@click.option("--http", type=Address(), default=f"{LOOPBACK}:{PORT}", help="Where to listen. Port 0 takes a free one.")
@click.option("--read-only", is_flag=True, help="Hide and refuse every action.")
@click.option(
    "--allow-host", "allow_hosts", metavar="NAME", multiple=True, help="A name that it is reached by. Repeat for more."
)
@with_connection_options(log_level="info")
def dashboard(connection: ConnectionOptions, http: tuple[str, int], **options: Any) -> int:
    """Serve the web dashboard until SIGTERM or Ctrl-C.

    Any address but loopback needs logins, from SAGAFLOW_DASHBOARD_USERS="name:password,name:password".

    \b
    Examples:
      sagaflow dashboard
      sagaflow dashboard --http 0.0.0.0:8420 --allow-host sagas.example.com --read-only
    """
    from sagaflow.process.shutdown import Shutdown

    shutdown = Shutdown()

    from sagaflow.core.protocol.errors import ConfigurationError
    from sagaflow.logs import get_logger
    from sagaflow.process.backends import database_for_reading

    server = _server(connection, http[0], **options)
    # Fail now if the database URL is invalid. An unreachable server is not fatal: the pages report it.
    database_for_reading(connection.settings)
    try:
        listener = _listen(*http)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot serve the dashboard on {http[0]}:{http[1]}: {error}. Choose another address with --http."
        ) from None
    shutdown.on_request = lambda: setattr(server, "should_exit", True)
    get_logger(role="dashboard").info("ready", url=_url_of(listener), namespace=connection.settings.namespace)
    server.run([listener])
    return Exit.OK


def listen_for_dev(port: int) -> socket.socket:
    """Open a loopback socket that listens on `port`, or on a free port if that one is taken."""
    try:
        return _listen(LOOPBACK, port)
    except OSError:
        return _listen(LOOPBACK, 0)


def serve_for_dev(connection: ConnectionOptions, port: int) -> str:
    """Start the dashboard in the background and return its URL.

    The dashboard runs on a daemon thread, so it responds even while a handler blocks the main event loop, and it
    ends with the process.
    """
    listener = listen_for_dev(port)
    url = _url_of(listener)

    def serve() -> None:
        import selectors

        from sagaflow.core.protocol.errors import ConfigurationError
        from sagaflow.logs import get_logger

        with listener:
            with selectors.DefaultSelector() as selector:
                selector.register(listener, selectors.EVENT_READ)
                # Wait for the first connection before importing the web libraries, so that `dev` starts sooner.
                selector.select()
            try:
                _server(connection, LOOPBACK).run([listener])
            except ConfigurationError as error:
                get_logger().error("the dashboard cannot start", error=str(error))

    threading.Thread(target=serve, name="sagaflow-dashboard", daemon=True).start()
    return url


def _url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def _listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _server(connection: ConnectionOptions, host: str, **options: Any) -> "Server":
    from sagaflow.dashboard import BasicAuth, Dashboard
    from sagaflow.dashboard.access import check_binding
    from sagaflow.dashboard.server import Server

    logins = BasicAuth.from_environment()
    check_binding(host, logins)
    return Server(
        Dashboard(
            connection.broker_url,
            database_url=connection.database_url,
            namespace=connection.namespace,
            authenticate=logins,
            **options,
        )
    )
