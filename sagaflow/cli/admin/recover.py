"""The recover command."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import (
    Seconds,
    Utf8,
    age_option,
    confirm,
    confirm_options,
    json_option,
    who_options,
    with_connection_options,
)

if TYPE_CHECKING:
    from rich.text import Text

    from sagaflow.ops.console import Console
    from sagaflow.ops.recovery import Affected, Incident

EVIDENCE_SHOWN = 4


@click.command(short_help="Bring runs level with their participants, after a restore or a failover.")
@age_option("--since", help="Ask the participants again, about all that they did in this time, as in 3h.")
@click.option(
    "--without",
    type=Utf8(),
    multiple=True,
    metavar="NAME",
    help="Go on without the answer of this participant, or without this saga. Repeat it for several.",
)
@click.option("--timeout", type=Seconds(zero=False), default=30.0, help="How long to wait with no progress.")
@who_options
@confirm_options
@json_option
@with_connection_options()
async def recover(
    connection: ConnectionOptions,
    since: float | None,
    without: tuple[str, ...],
    timeout: float,
    by: str | None,
    why: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Wait until participants have said what they did, and set going the runs whose records were behind.

    Orchestrators and workers must be running. Each run catches up from its participants' records, or stops with
    the evidence. Those that stay stopped are listed. It is safe to repeat.

    \b
    Examples:
      sagaflow recover --dry-run
      sagaflow recover --yes
    """
    from sagaflow.cli.common import output
    from sagaflow.client.arguments import whoami
    from sagaflow.core.protocol.evidence import REWOUND
    from sagaflow.ops import recovery
    from sagaflow.ops.runs import counted

    if since is not None and dry_run:
        raise click.UsageError("--since stops each run that proves to be behind, so it cannot be a --dry-run.")
    by, level, still_behind = by or whoami(), 0, 0
    async with connection.console() as console:
        incidents = await _ask(console, since, without, timeout, by=by, why=why, dry_run=dry_run, yes=yes)
        stopped = await recovery.affected(console.runs)
        if (behind := [one for one in stopped if one.code == REWOUND]) and not dry_run:
            confirm(f"set {counted(len(behind), 'run')} going, to catch up with their participants", yes=yes)
            still_behind = await _catch_up(connection, console, behind, timeout, by=by, why=why)
            stopped = await recovery.affected(console.runs)
            level = len({one.id for one in behind} - {one.id for one in stopped}) - still_behind
    if as_json:
        return output.print_json({"incidents": incidents, "level": level, "moving": still_behind, "stopped": stopped})
    output.print_lines([*_incident_lines(incidents), *map(_run_line, stopped)])
    tell(_summary(stopped, level, still_behind, dry_run=dry_run) if incidents or behind or stopped else _NOTHING)


_NOTHING = "The database shows no sign of having gone back in time. If it has, give --since."


async def _ask(
    console: "Console",
    since: float | None,
    without: tuple[str, ...],
    timeout: float,
    *,
    by: str,
    why: str | None,
    dry_run: bool,
    yes: bool,
) -> "list[Incident]":
    from sagaflow.cli.common.progress import progress_bar
    from sagaflow.ops import recovery
    from sagaflow.ops.audit import audited
    from sagaflow.ops.runs import span

    plans = [f"hold every run until its participants have said what they did in {span(since)}"] if since else []
    plans += [f"go on without knowing what {', '.join(without)} did"] if without and not dry_run else []
    if plans:
        confirm(what := ", and ".join(plans), yes=yes)
        async with audited(console, f"recover: {what}", by, why, lambda: "done"):
            if since:
                await recovery.ask_again(console, since)
    with progress_bar("asking participants", None) as bar:
        return await recovery.wait_for_answers(
            console, without=without, may_write=not dry_run, timeout=timeout, show=bar.set
        )


async def _catch_up(
    connection: ConnectionOptions,
    console: "Console",
    behind: "list[Affected]",
    timeout: float,
    *,
    by: str,
    why: str | None,
) -> int:
    from sagaflow.cli.common.progress import progress_bar
    from sagaflow.core.protocol.messages import Verb
    from sagaflow.ops import bulk, recovery

    targets, wanted = [one.target for one in behind], recovery.STOPPED_IN_DOUBT
    async with connection.client() as client:
        with progress_bar("catching up", 2 * len(behind)) as bar:
            await bulk.apply(console, client, Verb.RETRY, wanted, targets, by=by, why=why or "recover", advance=bar.add)
            return await recovery.wait_until_level(console.runs, [one.id for one in behind], timeout, bar.add)


def _incident_lines(incidents: "list[Incident]") -> "list[Text]":
    from sagaflow.cli.common.output import line, local

    return [
        line(f"{one.subject}: {one.cause}. The database has all that came before {local(one.whole_until)}.")
        for one in incidents
    ]


def _run_line(run: "Affected") -> "Text":
    from sagaflow.cli.common.output import line
    from sagaflow.core.protocol.evidence import DIVERGED

    known = ", ".join(run.evidence[:EVIDENCE_SHOWN]) + (", and more" if run.evidence[EVIDENCE_SHOWN:] else "")
    return line((run.id, "bold"), f"  {run.saga}  {run.code}: {run.message if run.code == DIVERGED else known}")


def _summary(stopped: "list[Affected]", level: int, still_behind: int, *, dry_run: bool) -> str:
    from sagaflow.core.protocol.evidence import DIVERGED, LOST, REWOUND
    from sagaflow.ops.runs import counted

    codes = Counter(one.code for one in stopped)
    parts = [
        (level, "brought level."),
        (still_behind, "still catching up, or in line for a lock."),
        (codes[REWOUND], "would be set going, to catch up." if dry_run else "behind. Run `sagaflow recover` again."),
        (codes[DIVERGED], "cannot go the same way again. `sagaflow show ID` says what to do."),
        (codes[LOST], "lost altogether. Repeat each start and run `sagaflow recover` again, or abandon them."),
    ]
    return "\n".join(f"{counted(n, 'run')}: {text}" for n, text in parts if n) or "No run is behind its participants."
