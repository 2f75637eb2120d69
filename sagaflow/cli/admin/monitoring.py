"""The commands that look at a whole deployment: queues, doctor and audit."""

import sys
from typing import TYPE_CHECKING

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import json_option, with_connection_options
from sagaflow.process.exit_codes import Exit

if TYPE_CHECKING:
    from rich.text import Text

    from sagaflow.ops.queues import Queues

WATCH_EVERY = 2.0


@click.command(short_help="Show where work is waiting, and who is taking it.")
@click.option("--watch", is_flag=True, help="Show it again every two seconds, until Ctrl-C.")
@json_option
@with_connection_options()
async def queues(connection: ConnectionOptions, watch: bool, as_json: bool) -> None:
    """Show each queue: commands outstanding, the age of the oldest, messages ready, consumers and dead letters.

    It needs only AMQP and the orchestrator's database. With --watch, --json prints one line each time.

    \b
    Example:
      sagaflow queues --watch
    """
    import asyncio

    from sagaflow.cli.common import output
    from sagaflow.core.protocol.errors import Unavailable
    from sagaflow.ops.queues import queue_health

    health = None
    async with connection.console() as console:
        while True:
            try:
                health = await queue_health(console, last=health)
            except Unavailable as error:
                if not watch:
                    raise
                tell(str(error))
            else:
                if as_json:
                    output.print_json(health, one_line=watch)
                else:
                    if watch and sys.stdout.isatty():
                        click.clear()
                    output.print_lines(_table(health))
            if not watch:
                return
            await asyncio.sleep(WATCH_EVERY)


def _table(health: "Queues") -> "list[Text]":
    from sagaflow.cli.common.output import ALARM, Piece, columns, line
    from sagaflow.ops.runs import span

    def number(value: int | None) -> str:
        return "-" if value is None else f"{value:,}"

    titles = ("CONSUMER", "OF", "QUEUE", "OUTSTANDING", "OLDEST", "READY", "CONSUMERS", "DEAD")
    rows: list[list[Piece]] = [[(title, "bold") for title in titles]]
    for queue in health.queues:
        oldest = "-" if queue.oldest_seconds is None else span(queue.oldest_seconds)
        consumers = (number(queue.consumers), ALARM if queue.warning else "")
        names = [queue.participant or "orchestrator", queue.subject, queue.kind]
        rows.append(
            [*names, number(queue.outstanding), oldest, number(queue.ready), consumers, number(queue.dead_letters)]
        )
    warnings = [queue.warning for queue in health.queues if queue.warning]
    if health.dead_letters:
        warnings.append(f"Dead letters: {health.dead_letters:,}. See `sagaflow dead-letters`.")
    lines = columns(rows) if health.queues else [line("No process has used this namespace yet.")]
    return lines + [line((f"WARNING: {warning}", ALARM)) for warning in warnings]


@click.command(short_help="Check a deployment, and say how to fix each fault.")
@click.argument("target", metavar="[MODULE:APP]", required=False)
@json_option
@with_connection_options()
async def doctor(connection: ConnectionOptions, target: str | None, as_json: bool) -> Exit:
    """Check the URLs, the servers' versions and settings, the schema, the queues and the broker's alarms.

    With an app, also check that its queues exist as it needs them, that it has left none behind, and that it can
    finish every live run. It exits with 3 if it finds a fault.

    \b
    Example:
      sagaflow doctor shop.orders:app
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.cli.common.output import ALARM
    from sagaflow.ops.doctor import examine
    from sagaflow.ops.queues import ANY_APP

    found = [finding async for finding in examine(connection.settings, load_app(target) if target else None)]
    findings = [finding for number, finding in enumerate(found) if finding not in found[:number]]
    for finding in findings:
        finding.text = finding.text.replace(ANY_APP, target or ANY_APP)
    if as_json:
        output.print_json(findings)
    else:
        output.print_lines(
            output.columns([("ok", "green") if f.ok else ("FAULT", ALARM), f.check, f.text] for f in findings)
        )
    return Exit.OK if all(finding.ok for finding in findings) else Exit.CONFIGURATION


@click.command(short_help="List the actions that were taken on many runs, dead letters or queues.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), metavar="N", default=50, help="The most to list.")
@json_option
@with_connection_options(broker=False)
async def audit(connection: ConnectionOptions, limit: int, as_json: bool) -> None:
    """List bulk actions and actions on dead letters and queues, newest first. Each run's history has its own part.

    \b
    Example:
      sagaflow audit --limit 20
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.common.output import local
    from sagaflow.ops.runs import moment

    async with connection.database() as database:
        entries = await database.admin(connection.settings.namespace).audits(limit)
    if as_json:
        return output.print_json([{**entry._asdict(), "at": moment(entry.at)} for entry in entries])
    header = [(title, "bold") for title in ("ID", "AT", "BY", "WHAT", "OUTCOME", "WHY")]
    rows = [[e.id, local(moment(e.at)), e.by, e.what, e.outcome or "not finished", e.why or ""] for e in entries]
    output.print_lines(output.columns([header, *rows]))
