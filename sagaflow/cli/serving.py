"""The commands that run until they are stopped: orchestrator, worker and servers."""

import signal
import time
from contextlib import suppress

import click

from sagaflow.cli.exits import Exit, tell
from sagaflow.cli.options import Command, Seconds, with_site
from sagaflow.cli.site import Site


def _process_options(command: Command) -> Command:
    for option in (
        with_site(log_level="info"),
        click.option("--lifeline", type=int, hidden=True),
        click.option("--grace", type=Seconds(), default=25, help="How long running work may take after SIGTERM."),
        click.option(
            "--processes",
            type=click.IntRange(1, 256),
            metavar="N",
            default=1,
            help="Run this many processes, and replace any that dies.",
        ),
        click.argument("target", metavar="MODULE:APP"),
    ):
        command = option(command)
    return command


@click.command(short_help="Run an app's sagas.")
@_process_options
def orchestrator(target: str, site: Site, processes: int, grace: float, lifeline: int | None) -> int:
    """Run an app's sagas. Any number of orchestrators can run at once.

    SIGTERM or Ctrl-C lets running work finish, and a second one exits at once.

    \b
    Example:
      sagaflow orchestrator shop.orders:app
    """
    return _serve("orchestrator", target, site, processes, grace, lifeline)


@click.command(short_help="Run an app's participants.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=64,
    help="How many commands of one step a process runs at once.",
)
@click.option(
    "--connections",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=16,
    help="How many transactions a process's handlers may have open. One step may take half.",
)
@_process_options
def worker(target: str, site: Site, processes: int, grace: float, lifeline: int | None, **limits: int) -> int:
    """Run an app's participants. Any number of workers can run at once.

    SIGTERM or Ctrl-C lets running handlers finish, and a second one exits at once.

    \b
    Examples:
      sagaflow worker shop.payments:app
      sagaflow worker shop.inventory:app --processes 4 --concurrency 16
    """
    return _serve("worker", target, site, processes, grace, lifeline, **limits)


def _serve(
    role: str, target: str, site: Site, processes: int, grace: float, lifeline: int | None, **limits: int
) -> int:
    from sagaflow.cli.shutdown import Shutdown
    from sagaflow.cli.supervisor import Lifeline, Supervisor

    shutdown = Shutdown()
    if processes > 1:
        options = {"grace": grace, "log-level": click.get_current_context().params["log_level"], **limits}
        arguments = [role, target, *(f"--{name}={value}" for name, value in options.items())]
        return Supervisor(arguments, site.variables(), processes, shutdown).run()

    from sagaflow.cli import process

    process.run(role, target, site, shutdown, grace, None if lifeline is None else Lifeline(lifeline, shutdown), limits)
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
