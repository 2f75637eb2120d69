"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from sagaflow.cli.site import Site

Command: TypeAlias = Callable[..., Any]

_BROKER = click.option(
    "--broker-url", metavar="URL", help="RabbitMQ, or several with commas between.  [default: $SAGAFLOW_BROKER_URL]"
)
_DATABASE = click.option("--database-url", metavar="URL", help="PostgreSQL.  [default: $SAGAFLOW_DATABASE_URL]")
_NAMESPACE = click.option(
    "--namespace",
    metavar="NAME",
    help="Keeps deployments on the same servers apart.  [default: $SAGAFLOW_NAMESPACE, or sagaflow]",
)


def with_site(
    *, broker: bool = True, database: bool = True, log_level: str = "warning"
) -> Callable[[Command], Command]:
    """Give a command the options that name its servers, as the argument `site`, and set up logging."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            from sagaflow.cli import logs

            logs.configure(arguments.pop("log_level"))
            names = ("broker_url", "database_url", "namespace")
            return command(site=Site(*(arguments.pop(name, None) for name in names)), **arguments)

        levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
        logging = click.option(
            "--log-level", type=levels, default=log_level, envvar="SAGAFLOW_LOG_LEVEL", help="The least that is logged."
        )
        decorated: Command = run
        for option in (logging, _NAMESPACE, *[_DATABASE] * database, *[_BROKER] * broker):
            decorated = option(decorated)
        return decorated

    return decorate


class Seconds(click.types.FloatParamType):
    """Unlike click's FloatRange, it refuses "nan" and "inf"."""

    name = "seconds"
    LONGEST = 365 * 86400

    def __init__(self, *, zero: bool = True) -> None:
        self._zero = zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not 0 <= number <= self.LONGEST or not (number or self._zero):
            self.fail(f"{value} is out of range. Give a positive number of seconds, up to a year.", param, ctx)
        return number
