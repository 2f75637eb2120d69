"""The commands that run until they are stopped: dev, run, orchestrator, worker, relay and servers."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import Address, Command, Seconds, combined, with_connection_options
from sagaflow.cli.processes import dashboard
from sagaflow.process.exit_codes import Exit

# These repeat the runtime's defaults, because importing those would load pydantic and slow down `--help`. A test
# checks that they are equal.
CONCURRENCY, CONNECTIONS, GRACE = 64, 16, 25

DEV_GRACE = 2
"""The grace period of `dev` is short, because a developer is waiting and the next start resumes interrupted work."""

_processes_option = click.option(
    "--processes",
    type=click.IntRange(1, 256),
    metavar="N",
    default=1,
    help="Run this many processes, and replace any that dies.",
)
_concurrency_option = click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=CONCURRENCY,
    help="How many commands of one step a process runs at once.",
)
_connections_option = click.option(
    "--connections",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=CONNECTIONS,
    help="How many transactions a process's handlers may have open. One step may take half.",
)


def _process_options(grace: float = GRACE) -> Callable[[Command], Command]:
    return combined(
        click.argument("target", metavar="MODULE:APP"),
        click.option("--grace", type=Seconds(), default=grace, help="How long running work may take at exit."),
        click.option(
            "--http", type=Address(), help="Serve /healthz, /readyz and /metrics. The host defaults to loopback."
        ),
        click.option("--observe", is_flag=True, hidden=True),
        click.option("--parent-link", type=int, hidden=True),
        with_connection_options(log_level="info"),
    )


@click.command(short_help="Run a whole app in one process, with or without servers.")
@click.option("--reload", is_flag=True, help="Restart when a Python file under the current folder changes.")
@click.option(
    "--dashboard-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    default=dashboard.PORT,
    help="The dashboard's port, on loopback. If it is taken, a free one is used.",
)
@click.option("--no-dashboard", is_flag=True, help="Do not serve the dashboard.")
@click.option("--no-welcome", is_flag=True, hidden=True)
@_concurrency_option
@_connections_option
@_process_options(DEV_GRACE)
def dev(no_welcome: bool, no_dashboard: bool, dashboard_port: int, **arguments: Any) -> int:
    """Run an app's sagas and participants in one process.

    With no URL set it needs no servers, and keeps its state in .sagaflow/dev.db, where the other commands find it
    from the same folder. With a broker URL and a database URL it runs on those servers.

    \b
    Examples:
      sagaflow dev shop:app --reload
      sagaflow dev shop:app --database-url sqlite:///trial.db
    """
    return _serve("dev", greet=not no_welcome, dashboard_port=None if no_dashboard else dashboard_port, **arguments)


@click.command(short_help="Run an app's sagas and participants together.")
@_concurrency_option
@_connections_option
@_processes_option
@_process_options()
def run(**arguments: Any) -> int:
    """Run an app's sagas and participants in one process, on one database. Any number can run at once.

    A step of a participant in the app needs no broker, unless this process is full. So it is quicker than an
    orchestrator and a worker, which can run beside it.

    \b
    Example:
      sagaflow run shop.orders:app --processes 2
    """
    return _serve("run", **arguments)


@click.command(short_help="Run an app's sagas.")
@_processes_option
@_process_options()
def orchestrator(**arguments: Any) -> int:
    """Run an app's sagas. Any number of orchestrators can run at once.

    SIGTERM or Ctrl-C lets running work finish, and a second one exits at once.

    \b
    Example:
      sagaflow orchestrator shop.orders:app
    """
    return _serve("orchestrator", **arguments)


@click.command(short_help="Run an app's participants.")
@_concurrency_option
@_connections_option
@_processes_option
@_process_options()
def worker(**arguments: Any) -> int:
    """Run an app's participants. Any number of workers can run at once.

    SIGTERM or Ctrl-C lets running handlers finish, and a second one exits at once.

    \b
    Examples:
      sagaflow worker shop.payments:app
      sagaflow worker shop.inventory:app --processes 4 --concurrency 16
    """
    return _serve("worker", **arguments)


@click.command(short_help="Publish the starts that callers commit to a database.")
@click.argument("target", metavar="[MODULE:DB]", required=False)
@with_connection_options(log_level="info")
async def relay(connection: ConnectionOptions, target: str | None) -> None:
    """Publish the starts and actions that callers commit to this database with `tx=`, until SIGTERM or Ctrl-C.

    An orchestrator does this for its own database. Run a relay, or several, on any other. MODULE:DB names what
    django() or sqlalchemy() has returned, in place of a URL.

    \b
    Examples:
      sagaflow relay shop.sagas:db
      sagaflow relay --database-url postgresql://api@db/api
    """
    import asyncio

    from sagaflow.cli.common.app_loader import load_database
    from sagaflow.core.definition.app import App
    from sagaflow.logs import get_logger
    from sagaflow.process.shutdown import Shutdown
    from sagaflow.serving import serve

    shutdown, loop, stop = Shutdown(), asyncio.get_running_loop(), asyncio.Event()
    environment = connection.environment(may_embed=False, service=load_database(target) if target else None)
    async with serve(App(), environment, relay=True):
        shutdown.on_request = lambda: loop.call_soon_threadsafe(stop.set)
        get_logger(role="relay").info("ready", namespace=connection.settings.namespace)
        await stop.wait()


def _serve(
    role: str,
    *,
    target: str,
    connection: ConnectionOptions,
    grace: float,
    parent_link: int | None,
    http: tuple[str, int] | None,
    observe: bool,
    processes: int = 1,
    reload: bool = False,
    greet: bool = False,
    dashboard_port: int | None = None,
    **limits: int,
) -> int:
    from tempfile import TemporaryDirectory

    from sagaflow.process.child_process import ParentLink
    from sagaflow.process.shutdown import Shutdown

    shutdown = Shutdown()
    options = {"grace": grace, "log-level": click.get_current_context().params["log_level"], **limits}
    for_child = [role, target, *(f"--{name}={value}" for name, value in options.items())]
    with ExitStack() as stack:
        if http:
            if reload or processes > 1:  # Child processes write their metrics to files, which this process adds up.
                os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(
                    TemporaryDirectory(prefix="sagaflow-metrics-")
                )
                for_child.append("--observe")
            from sagaflow.ops.metrics import NamespaceCollector
            from sagaflow.process.probes import serve_probes

            stack.enter_context(
                serve_probes(http, processes, None if role == "worker" else NamespaceCollector(connection.settings))
            )
        if reload:
            from sagaflow.cli.processes.reloader import Reloader

            if dashboard_port is None:
                for_child.append("--no-dashboard")
            else:  # Choose the port once, so that an open browser tab still works after a restart.
                with dashboard.listen_for_dev(dashboard_port) as listener:
                    for_child.append(f"--dashboard-port={listener.getsockname()[1]}")
            return Reloader(for_child, connection.variables(), grace, shutdown).run()
        if processes > 1:
            from sagaflow.process.supervisor import Supervisor

            return Supervisor(for_child, connection.variables(), processes, shutdown).run()

        parent = None if parent_link is None else ParentLink(parent_link, shutdown)
        from sagaflow.cli.processes import event_loop

        event_loop.run(
            role,
            target,
            connection,
            shutdown,
            grace,
            parent,
            limits,
            greet=greet,
            observe=observe or bool(http),
            dashboard_port=dashboard_port,
        )
    return Exit.OK


@click.command(short_help="Run a private RabbitMQ and PostgreSQL, for trying things out.")
def servers() -> None:
    """Run a private RabbitMQ and PostgreSQL on loopback, with no Docker, until SIGTERM or Ctrl-C.

    Prints two `export` lines for other shells. The first start downloads the servers. Their data is removed when
    they stop.

    \b
    Example:
      sagaflow servers > servers.env     # then, in each other shell:  . ./servers.env
    """
    import shlex

    from sagaflow.servers import Servers

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        tell("Starting RabbitMQ and PostgreSQL.")
        with Servers(progress=tell) as started:
            click.echo(
                f"export SAGAFLOW_BROKER_URL={shlex.quote(started.broker_url)}\n"
                f"export SAGAFLOW_DATABASE_URL={shlex.quote(started.database_url)}"
            )
            tell("The servers are ready. Ctrl-C stops them and removes their data.")
            while True:
                time.sleep(3600)
    tell("The servers have stopped.")
