"""The commands that look at an app's definitions: check and diagram."""

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import Utf8, json_option, with_connection_options
from sagaflow.process.exit_codes import Exit

_STATES = {
    "current": "new runs take it",
    "in_use": "keep it",
    "unused": "can be deleted",
    "changed": "CHANGED under live runs",
    "missing": "MISSING",
    "mode_changed": "MODE CHANGED under recorded runs",
}


@click.command(short_help="Check an app against the runs that have not ended, before a deploy.")
@click.argument("target", metavar="MODULE:APP")
@json_option
@with_connection_options(broker=False)
async def check(connection: ConnectionOptions, target: str, as_json: bool) -> Exit:
    """Say whether deploying the app would strand a run, and which of its old versions can be deleted.

    It reads the orchestrator's database. It exits with 3 if a version's steps have changed under live runs, if
    live runs need a version that the app lacks, or if their stored data no longer fits the app's models.

    \b
    Example:
      sagaflow check shop.orders:app
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.ops.deploy_check import check_deploy

    app = load_app(target)
    app.check()
    async with connection.store() as store:
        versions = await check_deploy(store, app)
    if as_json:
        output.print_json(versions)
    else:
        header = [(title, "bold") for title in ("SAGA", "VERSION", "LIVE RUNS", "")]
        rows = [
            [v.saga, str(v.version), f"{v.runs:,}", "DATA DOES NOT FIT" if v.misfits else _STATES[v.state]]
            for v in versions
        ]
        output.print_lines(output.columns([header, *rows]))
    problems = [problem for version in versions for problem in version.problems]
    for problem in problems:
        tell(f"Error: {problem}")
    return Exit.CONFIGURATION if problems else Exit.OK


@click.command(short_help="Print a saga as a Mermaid flowchart.")
@click.argument("target", metavar="MODULE:APP")
@click.argument("name", type=Utf8())
@click.option("--version", type=click.IntRange(1), metavar="N", help="[default: the newest]")
def diagram(target: str, name: str, version: int | None) -> None:
    """Print a saga as a Mermaid flowchart. It needs no servers.

    \b
    Example:
      sagaflow diagram shop.orders:app place_order
    """
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.core.protocol.errors import NotFound
    from sagaflow.ops.diagram import mermaid

    sagas = load_app(target).sagas
    if name not in sagas:
        raise NotFound(f'"{target}" has no saga "{name}". It has: {", ".join(sagas) or "none"}.')
    if (saga := sagas[name].get(version or max(sagas[name]))) is None:
        raise NotFound(f'Saga "{name}" has no version {version}. It has: {", ".join(map(str, sagas[name]))}.')
    click.echo(mermaid(saga))
