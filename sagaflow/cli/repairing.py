"""A person's actions on a run: retry, cancel, settle, resolve, abandon and signal."""

from typing import Any

import click

from sagaflow.cli.exits import Exit, tell
from sagaflow.cli.options import Command, Seconds, Utf8, id_argument, json_option, json_value_option, with_site
from sagaflow.cli.site import Site

_wait_option = click.option("--wait", type=Seconds(), default=5, help="How long to wait for the participant's answer.")


def _action_options(command: Command) -> Command:
    for option in (
        with_site(),
        json_option,
        click.option("--timeout", type=Seconds(zero=False), default=10, help="How long to wait for an orchestrator."),
        click.option(
            "--stop",
            type=click.IntRange(0, 2**31 - 1),
            metavar="N",
            help="Act only if the run is still at this stop, as `show` numbers it.  [default: the stop it is at]",
        ),
        click.option("--by", type=Utf8(), metavar="NAME", help="Who acts, for the history.  [default: user@host]"),
        click.option("--why", type=Utf8(), help="The reason, for the history."),
        id_argument,
    ):
        command = option(command)
    return command


@click.command(short_help="Resume a stopped run.")
@_action_options
async def retry(**arguments: Any) -> Exit:
    """Resume a stopped run at its step, in the direction that it was going. A step that is done is not run again.

    \b
    Example:
      sagaflow retry order-42 --why "the gateway is back"
    """
    return await _act("retry", **arguments)


@click.command(short_help="Roll a run back.")
@_wait_option
@_action_options
async def cancel(**arguments: Any) -> Exit:
    """Roll a run back, once the step in flight is settled. It is refused if an irreversible step is done.

    \b
    Example:
      sagaflow cancel order-42 --why "the customer called"
    """
    return await _act("cancel", **arguments)


@click.command(short_help="Ask a participant what became of a silent step.")
@_wait_option
@_action_options
async def settle(**arguments: Any) -> Exit:
    """Ask the participant what became of a silent step. A step that has not begun is blocked.

    A stopped run stays stopped, so that you can then retry or cancel it.

    \b
    Example:
      sagaflow settle order-42
    """
    return await _act("settle", **arguments)


@click.command(short_help="State whether a step whose outcome is unknown happened.")
@click.option("--as", "outcome", type=click.Choice(["done", "not-done"]), required=True, help="What you found.")
@json_value_option("--result", help="With --as done, the step's result: JSON, @file, or - for standard input.")
@click.option("--step", type=Utf8(), metavar="NAME", help="Which step, if several are in doubt.")
@_action_options
async def resolve(outcome: str, **arguments: Any) -> Exit:
    """State whether a step happened, after its participant has answered "unknown".

    The run stays stopped, so that you can then retry or cancel it. A pending cancel goes ahead.

    \b
    Examples:
      sagaflow resolve order-42 --as done --result '{"charge": "ch_7"}' --why "found it by its key"
      sagaflow resolve order-42 --as not-done
    """
    if outcome != "done" and arguments["result"] is not None:
        raise click.UsageError("A step that is not done has no result. Leave out --result, or use --as done.")
    return await _act("resolve", done=outcome == "done", **arguments)


@click.command(short_help="Close a run, leaving its effects as they are.")
@_action_options
async def abandon(**arguments: Any) -> Exit:
    """Close a run for good, and list the effects that stand or may stand. Nothing is compensated.

    \b
    Example:
      sagaflow abandon order-42 --why "refunded by hand"
    """
    return await _act("abandon", **arguments)


@click.command(short_help="Send a run the signal that it waits for.")
@json_value_option("--value", help="The signal's value: JSON, @file, or - for standard input.  [default: null]")
@_action_options
@click.argument("name", type=Utf8())
async def signal(name: str, value: Any, **arguments: Any) -> Exit:
    """Send the signal NAME to a run. One that comes early is kept, and the first wins.

    \b
    Example:
      sagaflow signal transfer-7 approval --value '{"ok": true}'
    """
    return await _act("signal", step=name, result=value, **arguments)


COMMANDS = (retry, cancel, settle, resolve, abandon, signal)


async def _act(verb: str, *, site: Site, id: str, as_json: bool, **fields: Any) -> Exit:
    from sagaflow.cli import output, render
    from sagaflow.cli.pasting import command_line
    from sagaflow.core.messages import Verb
    from sagaflow.core.state import AT_REST
    from sagaflow.ops.repair import repair

    async with site.store() as store, site.client() as client:
        result = await repair(store, client, id, Verb(verb), **fields)
    run, show = result.run, command_line(site, "show", id)
    if as_json:
        output.print_json({**render.run_json(run, site), "answer": result.answer})
    else:
        lines = [render.answer(result.answer)] if result.answer else []
        lines += [*render.headline(run), *render.outlook(run, site)]
        if run.status not in AT_REST:
            lines += [output.line(), output.line("To follow it: ", (show, "bold cyan"))]
        output.print_lines(lines)
    if result.refusal:
        tell(f'Error: Run "{id}" cannot be cancelled, because {result.refusal}.')
        return Exit.REFUSED
    if verb == "settle" and not result.answer:
        tell(f"The participant has not answered within {fields['wait']:g} s. Its answer will be in `{show}`.")
        return Exit.TIMEOUT
    return Exit.OK
