"""The commands that read the database: list and show."""

from typing import TYPE_CHECKING

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import id_argument, json_option, with_connection_options
from sagaflow.cli.runs.filters import filter_options

if TYPE_CHECKING:
    from sagaflow.store.runs import Filter


@click.command("list", short_help="List runs, newest first.")
@filter_options
@click.option("--limit", type=click.IntRange(1, 1_000_000), metavar="N", default=50, help="The most runs to list.")
@json_option
@with_connection_options(broker=False)
async def list_runs(connection: ConnectionOptions, limit: int, as_json: bool, wanted: "Filter | None") -> None:
    """List runs, newest first. It reads the database, and needs no broker or orchestrator.

    \b
    Examples:
      sagaflow list --status stopped
      sagaflow list --saga place_order --label customer=c7 --json
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.runs import render
    from sagaflow.ops import runs
    from sagaflow.store.runs import Filter

    async with connection.store() as store:
        found = await runs.list_runs(store, wanted or Filter(), limit + 1)
    if as_json:
        output.print_json(found[:limit])
    elif found:
        output.print_lines(render.table(found[:limit]))
    else:
        tell(f'No runs {"match" if wanted else "are recorded"} in namespace "{connection.settings.namespace}".')
    if len(found) > limit:
        tell(f"There are more than these {limit}. Raise --limit, or add a filter.")


@click.command(short_help="Show a run's timeline, and what would move it.")
@id_argument
@json_option
@with_connection_options(broker=False)
async def show(connection: ConnectionOptions, id: str, as_json: bool) -> None:
    """Show a run's steps and timeline, what it waits for, and if it is stopped, the commands that would move it.

    It reads the database, and needs no broker or orchestrator.

    \b
    Examples:
      sagaflow show order-42
      sagaflow show --json -- -id-with-a-leading-dash
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.runs import render
    from sagaflow.ops.detail import load_detail

    async with connection.store() as store:
        run = await load_detail(store, id)
    if as_json:
        output.print_json(render.run_json(run, connection))
    else:
        output.print_lines(render.full(run, connection))
