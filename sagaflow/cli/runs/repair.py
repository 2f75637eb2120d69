"""The commands with which an operator acts on a run: retry, cancel, settle, resolve, abandon and signal."""

from typing import Any

import click

from sagaflow.cli.common.options import (
    Seconds,
    Utf8,
    combined,
    confirm_options,
    json_option,
    json_value_option,
    who_options,
    with_connection_options,
)
from sagaflow.cli.runs.action_runner import act
from sagaflow.cli.runs.filters import filter_options
from sagaflow.process.exit_codes import Exit

_wait_option = click.option("--wait", type=Seconds(), default=5, help="How long to wait for the participant's answer.")
_action_options = combined(
    click.argument("id", type=Utf8(), required=False),
    who_options,
    filter_options,
    confirm_options,
    click.option(
        "--stop",
        type=click.IntRange(0, 2**31 - 1),
        metavar="N",
        help="Act only if the run is still at this stop, as `show` numbers it.  [default: the stop it is at]",
    ),
    click.option("--timeout", type=Seconds(zero=False), default=10, help="How long to wait for an orchestrator."),
    json_option,
    with_connection_options(),
)


@click.command(short_help="Resume a stopped run.")
@json_value_option("--input", help="A corrected input for the step: JSON, @file, or - for standard input.")
@_action_options
async def retry(input: Any, **arguments: Any) -> Exit:
    """Resume a stopped run at its step, in the direction that it was going. A step that is done is not run again.

    With --input, a step that is known not to have happened is sent that input, under a new idempotency key. If
    there are several such steps, say which with --step.

    \b
    Example:
      sagaflow retry order-42 --why "the gateway is back"
      sagaflow retry order-42 --input @address.json
      sagaflow retry --reason deadline --step payments.charge
    """
    if click.get_current_context().get_parameter_source("input") is click.core.ParameterSource.DEFAULT:
        return await act("retry", **arguments)
    if input is None:
        raise click.UsageError("--input is null. Give the step's whole input, as `show --json` has it under inputs.")
    if arguments["id"] is None:
        raise click.UsageError("--input is for one run. Give its ID, and no filters.")
    return await act("retry", input=input, **arguments)


@click.command(short_help="Roll a run back.")
@_wait_option
@_action_options
async def cancel(**arguments: Any) -> Exit:
    """Roll a run back, once the step in flight is settled. It is refused if an irreversible step is done.

    \b
    Example:
      sagaflow cancel order-42 --why "the customer called"
    """
    return await act("cancel", **arguments)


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
    return await act("settle", **arguments)


@click.command(short_help="State whether a step whose outcome is unknown happened.")
@click.option("--as", "outcome", type=click.Choice(["done", "not-done"]), required=True, help="What you found.")
@json_value_option("--result", help="With --as done, the step's result: JSON, @file, or - for standard input.")
@_action_options
async def resolve(outcome: str, **arguments: Any) -> Exit:
    """State whether a step happened, after its participant has answered "unknown".

    The run stays stopped, so that you can then retry or cancel it. A pending cancel goes ahead. If several of
    its steps are in doubt, say which with --step.

    \b
    Examples:
      sagaflow resolve order-42 --as done --result '{"charge": "ch_7"}' --why "found it by its key"
      sagaflow resolve order-42 --as not-done
    """
    if outcome != "done" and arguments["result"] is not None:
        raise click.UsageError("A step that is not done has no result. Leave out --result, or use --as done.")
    return await act("resolve", done=outcome == "done", **arguments)


@click.command(short_help="Close a run, leaving its effects as they are.")
@_action_options
async def abandon(**arguments: Any) -> Exit:
    """Close a run for good, and list the effects that stand or may stand. Nothing is compensated.

    \b
    Example:
      sagaflow abandon order-42 --why "refunded by hand"
    """
    return await act("abandon", **arguments)


@click.command(short_help="Send a run the signal that it waits for.")
@json_value_option("--value", help="The signal's value: JSON, @file, or - for standard input.  [default: null]")
@_action_options
@click.argument("name", type=Utf8(), required=False)
async def signal(id: str | None, name: str | None, value: Any, **arguments: Any) -> Exit:
    """Send the signal NAME to a run. One that comes early is kept. The first counts, and another value is refused.

    \b
    Example:
      sagaflow signal transfer-7 approval --value '{"ok": true}'
    """
    if name is None and arguments["wanted"]:
        id, name = None, id
    if name is None:
        raise click.UsageError("Give the run's id and the signal's name, or the name and a filter.")
    return await act("signal", id=id, step=name, result=value, **arguments)


COMMANDS = (retry, cancel, settle, resolve, abandon, signal)
