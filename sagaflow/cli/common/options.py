"""Options that several commands share."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from sagaflow.cli.common.connection import ConnectionOptions

Command: TypeAlias = Callable[..., Any]

_BROKER = click.option(
    "--broker-url", metavar="URL", help="RabbitMQ, or several with commas between.  [default: $SAGAFLOW_BROKER_URL]"
)
_DATABASE = click.option(
    "--database-url",
    metavar="URL",
    help="PostgreSQL, or sqlite:///FILE for `sagaflow dev`.  [default: $SAGAFLOW_DATABASE_URL]",
)
_NAMESPACE = click.option(
    "--namespace",
    metavar="NAME",
    help="Keeps deployments on the same servers apart.  [default: $SAGAFLOW_NAMESPACE, or sagaflow]",
)


def combined(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several option decorators into one. `--help` lists the options in the order given here."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def with_connection_options(*, broker: bool = True, log_level: str = "warning") -> Callable[[Command], Command]:
    """Give a command the options that name its servers, as the argument `connection`, and set up logging.

    The command may be async.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            import asyncio

            from sagaflow.process import log_format

            log_format.configure(arguments.pop("log_level"))
            names = ("broker_url", "database_url", "namespace")
            connection = ConnectionOptions(*(arguments.pop(name, None) for name in names))
            result = command(connection=connection, **arguments)
            return asyncio.run(result) if asyncio.iscoroutine(result) else result

        levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
        logging = click.option(
            "--log-level", type=levels, default=log_level, envvar="SAGAFLOW_LOG_LEVEL", help="The least that is logged."
        )
        return combined(*[_BROKER] * broker, _DATABASE, _NAMESPACE, logging)(run)

    return decorate


class Seconds(click.types.FloatParamType):
    """A number of seconds. Unlike click's FloatRange, this type rejects "nan" and "inf"."""

    name = "seconds"
    LONGEST = 365 * 86400

    def __init__(self, *, zero: bool = True) -> None:
        self._zero = zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not 0 <= number <= self.LONGEST or not (number or self._zero):
            self.fail(f"{value} is out of range. Give a positive number of seconds, up to a year.", param, ctx)
        return number


class Utf8(click.types.StringParamType):
    """A string argument that must be valid UTF-8.

    Python decodes invalid bytes in an argument to surrogate characters, which the broker and the database reject.
    """

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text: str = super().convert(value, param, ctx)
        try:
            text.encode()
        except UnicodeEncodeError:
            self.fail(f"{text!r} is not UTF-8. Check the terminal's encoding.", param, ctx)
        return text


def label_option(help: str) -> Callable[[Command], Command]:
    def parse(_ctx: click.Context, _param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
        labels: dict[str, str] = {}
        for pair in pairs:
            key, equals, value = pair.partition("=")
            if not key or not equals:
                raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Write it as in customer=c7.")
            if labels.setdefault(key, value) != value:
                raise click.BadParameter(f"{key!r} is given two values. A label has one.")
        return labels

    return click.option("--label", "labels", type=Utf8(), metavar="KEY=VALUE", multiple=True, callback=parse, help=help)


def _age(_ctx: click.Context, _param: click.Parameter, age: str | None) -> float | None:
    if age is None:
        return None
    from sagaflow.core.protocol.errors import InvalidInput
    from sagaflow.settings import parse_age

    try:
        return parse_age(age)
    except InvalidInput as error:
        raise click.BadParameter(str(error)) from None


def age_option(name: str, *, help: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="AGE", callback=_age, help=help)


def json_value_option(name: str, *, help: str, required: bool = False) -> Callable[[Command], Command]:
    def parse(_ctx: click.Context, _param: click.Parameter, argument: str | None) -> Any:
        from sagaflow.cli.common.json_argument import read_json

        return None if argument is None else read_json(name, argument)

    return click.option(name, metavar="JSON", required=required, callback=parse, help=help)


who_options = combined(
    click.option("--why", type=Utf8(), help="The reason, for the record."),
    click.option("--by", type=Utf8(), metavar="NAME", help="Who acts, for the record.  [default: user@host]"),
)
confirm_options = combined(
    click.option("--dry-run", is_flag=True, help="Say what it would act on, and do nothing."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask before acting on many."),
)


def confirm(what: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.UsageError(
            f"This will {what}, and there is no terminal to ask on. Add --yes, or --dry-run to look first."
        )
    click.confirm(f"This will {what}. Go on?", abort=True, err=True)


class Address(click.ParamType[tuple[str, int]]):
    name = "HOST:PORT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, int]:
        host, _, port = str(value).rpartition(":")
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
            self.fail(f"{value!r} has no port. Write it as in 127.0.0.1:9100.", param, ctx)
        from sagaflow.settings import is_host

        if not is_host(host := host.strip("[]") or "127.0.0.1"):
            self.fail(f"{value!r} has a malformed host. Write it as in 127.0.0.1:9100.", param, ctx)
        return host, int(port)


id_argument = click.argument("id", type=Utf8())
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
