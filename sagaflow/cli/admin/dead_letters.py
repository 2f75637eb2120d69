"""The dead-letters command."""

from typing import TYPE_CHECKING, Any

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import (
    Utf8,
    combined,
    confirm,
    confirm_options,
    json_option,
    who_options,
    with_connection_options,
)

if TYPE_CHECKING:
    from sagaflow.ops.dead_letters import DeadLetter


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if is_bare else args)


@click.group("dead-letters", cls=_ListsByDefault, short_help="List, show, replay or discard dead letters.")
def dead_letters() -> None:
    """Messages that could not be used, each with the reason. With no command, list them. Looking uses none up.

    \b
    Examples:
      sagaflow dead-letters
      sagaflow dead-letters show 3f9a1c0b77de
      sagaflow dead-letters replay --queue sagaflow.events.mail.OrderPlaced
    """


@dead_letters.command("list")
@click.option("--limit", type=click.IntRange(1, 100_000), metavar="N", default=50, help="The most to list.")
@json_option
@with_connection_options()
async def list_letters(connection: ConnectionOptions, limit: int, as_json: bool) -> None:
    """List dead letters, oldest first."""
    from sagaflow.ops import dead_letters

    async with connection.console() as console:
        total, letters = await dead_letters.count(console), await dead_letters.read(console, limit)
    _print(letters, as_json)
    if total and total > len(letters):
        tell(f"There are {total:,} in all. Raise --limit to see more.")


@dead_letters.command()
@click.argument("id", type=Utf8())
@click.option("--raw", is_flag=True, help="Print its body byte for byte, secrets and all, for a file or a pipe.")
@json_option
@with_connection_options()
async def show(connection: ConnectionOptions, id: str, raw: bool, as_json: bool) -> None:
    """Show one dead letter. Its payloads are masked unless --raw is given."""
    import json
    import sys

    from sagaflow.cli.common import output
    from sagaflow.core.protocol.errors import NotFound
    from sagaflow.ops import dead_letters

    async with connection.console() as console:
        letter = await dead_letters.find(console, id, reveal=raw)
    if letter is None:
        raise NotFound(f'There is no dead letter "{id}". Take its id from `sagaflow dead-letters`.')
    if letter.body is not None and sys.stdout.isatty():
        output.print_lines([output.line(letter.body.decode(errors="backslashreplace"))])
    elif letter.body is not None:
        sys.stdout.buffer.write(letter.body)
    elif as_json:
        output.print_json(letter)
    else:
        facts = {"Reason": letter.reason, "Queue": letter.queue, "Came by": f"{letter.exchange}, key {letter.key}"}
        body = json.dumps(letter.envelopes, indent=2) if letter.envelopes else "It cannot be read. --raw prints it."
        output.print_lines(
            [*output.columns([*facts.items(), ("Size", f"{letter.size:,} bytes")]), *map(output.line, body.split("\n"))]
        )


_choice_options = combined(
    click.argument("ids", type=Utf8(), nargs=-1),
    click.option("--queue", type=Utf8(), metavar="NAME", help="Every dead letter from this queue."),
    click.option("--all", "everything", is_flag=True, help="Every dead letter."),
    who_options,
    confirm_options,
    json_option,
    with_connection_options(),
)


@dead_letters.command()
@_choice_options
async def replay(**arguments: Any) -> None:
    """Send dead letters where they were going. One that still cannot be used comes back."""
    await _clear("replay", **arguments)


@dead_letters.command()
@_choice_options
async def discard(**arguments: Any) -> None:
    """Delete dead letters for good."""
    await _clear("discard", **arguments)


async def _clear(
    verb: str,
    *,
    connection: ConnectionOptions,
    ids: tuple[str, ...],
    queue: str | None,
    everything: bool,
    by: str | None,
    why: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    from sagaflow.client.arguments import whoami
    from sagaflow.core.protocol.errors import NotFound
    from sagaflow.ops import dead_letters
    from sagaflow.ops.runs import counted

    if [bool(ids), bool(queue), everything].count(True) != 1:
        raise click.UsageError(f"Say which to {verb}: give their ids, or --queue, or --all.")
    async with connection.console() as console:
        letters = await dead_letters.read(console, None)
        letters = [letter for letter in letters if everything or letter.id in ids or letter.queue == queue]
        chosen = {letter.id for letter in letters}
        if missing := set(ids) - chosen:
            raise NotFound(f'There is no dead letter "{min(missing)}". Take its id from `sagaflow dead-letters`.')
        if letters and not dry_run:
            confirm(f"{verb} {counted(len(letters), 'dead letter')}", yes=yes or bool(ids))
            what = ", ".join(ids) or queue or "all"
            letters = await dead_letters.clear(
                console,
                lambda letter: letter.id in chosen,
                replay=verb == "replay",
                what=what,
                by=by or whoami(),
                why=why,
            )
    _print(letters, as_json)
    if letters:
        tell(f"This would {verb} {len(letters):,}." if dry_run else f"{verb.title()}ed {len(letters):,}.")


def _print(letters: "list[DeadLetter]", as_json: bool) -> None:
    from sagaflow.cli.common import output

    if as_json:
        output.print_json(letters)
    elif letters:
        header = [(title, "bold") for title in ("ID", "QUEUE", "MESSAGE", "REASON")]
        rows = [[one.id, one.queue or one.key, one.about or f"{one.size:,} bytes", one.reason] for one in letters]
        output.print_lines(output.columns([header, *rows]))
    else:
        tell("There are no such dead letters.")
