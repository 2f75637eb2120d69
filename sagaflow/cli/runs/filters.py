"""The options that select runs, shared by `list` and by actions such as `retry`."""

import functools
from typing import Any

import click

from sagaflow.cli.common.options import Command, Utf8, age_option, combined, label_option

# These repeat the core's enums, because importing those would load pydantic and slow down `--help`. A test checks
# that they are equal.
STATUSES = ("pending", "running", "compensating", "stopped", "completed", "compensated", "abandoned")
REASONS = ("failed", "error", "unknown", "deadline", "compensation_failed", "definition_error")
_FIELDS = ("saga", "status", "reason", "step", "labels", "older_than", "newer_than")


def _name(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    if name == "":  # An unset shell variable gives "", which would otherwise match every run.
        raise click.BadParameter("It is empty. Give a name, or leave the option out.")
    return name


def filter_options(command: Command) -> Command:
    """Give the command the argument `wanted`: a Filter, or None if no option was given."""

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        from sagaflow.store.runs import Filter

        given: dict[str, Any] = {name: value for name in _FIELDS if (value := arguments.pop(name)) or value == 0}
        return command(wanted=Filter(**given) if given else None, **arguments)

    return combined(
        click.option("--saga", type=Utf8(), metavar="NAME", callback=_name, help="Only runs of this saga."),
        click.option("--status", type=click.Choice(STATUSES), help="Only runs with this status."),
        click.option("--reason", type=click.Choice(REASONS), help="Only runs that are stopped for this reason."),
        click.option(
            "--step", type=Utf8(), metavar="NAME", callback=_name, help="Only runs at this step, as in bank.pay."
        ),
        label_option("Only runs with this label. Repeat it to ask for several."),
        age_option("--older-than", help="Only runs that started before, as in 15m."),
        age_option("--newer-than", help="Only runs that started since."),
    )(run)
