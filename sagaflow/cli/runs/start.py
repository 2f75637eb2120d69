"""The start command. It needs only the broker."""

from typing import TYPE_CHECKING, Any

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import (
    Seconds,
    Utf8,
    json_option,
    json_value_option,
    label_option,
    with_connection_options,
)
from sagaflow.process.exit_codes import Exit

if TYPE_CHECKING:
    from sagaflow.core.definition.run_view import Run


def _saga_name(_ctx: click.Context, _param: click.Parameter, name: str) -> str:
    from sagaflow.core.protocol.errors import DefinitionError
    from sagaflow.core.protocol.limits import check_name

    try:
        return check_name("saga", name)
    except DefinitionError as error:
        raise click.BadParameter(str(error)) from None


@click.command(short_help="Start a run.")
@click.argument("name", callback=_saga_name)
@json_value_option("--input", help="The saga's input: JSON, @file, or - for standard input.")
@click.option(
    "--from", "source", metavar="FILE", help="Start a run for each line of JSON in FILE, or - for standard input."
)
@click.option("--id-field", metavar="NAME", help="With --from: the field that is each run's id.")
@click.option(
    "--id-prefix",
    type=Utf8(),
    metavar="TEXT",
    help="With --from: text to put before each id. With no --id-field, the rest is made from the line.",
)
@click.option("--id", type=Utf8(), help="The same id and input give the same run.  [default: a new id]")
@label_option("A label to find the run by. Repeat it for several.")
@click.option("--wait", is_flag=True, help="Wait until the run ends or stops. Exit with 0 only if it completes.")
@click.option("--timeout", type=Seconds(), help="Wait, but no longer than this. The run is not affected.")
@json_option
@with_connection_options()
async def start(
    connection: ConnectionOptions,
    name: str,
    input: Any,
    source: str | None,
    id_field: str | None,
    id_prefix: str | None,
    id: str | None,
    labels: dict[str, str],
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> Exit:
    """Start a run of the saga NAME. It needs the broker and no database, or else a `sagaflow dev`.

    \b
    Examples:
      sagaflow start place_order --input '{"sku": "tea", "qty": 2}' --id order-42
      sagaflow start place_order --input @order.json --label customer=c7 --wait
      sagaflow start place_order --from orders.jsonl --id-field number
      sagaflow start pay_out --from payouts.jsonl --id-prefix 2027-01-
    """
    from sagaflow.cli.common import output
    from sagaflow.client.arguments import by_hand

    wait = wait or timeout is not None
    has_input = click.get_current_context().get_parameter_source("input") is not click.core.ParameterSource.DEFAULT
    if source is not None:
        if has_input or id is not None or wait:
            raise click.UsageError("--from starts many runs, so it takes no --input, --id, --wait or --timeout.")
        if not id_field and id_prefix is None:
            raise click.UsageError(
                "--from needs --id-field or --id-prefix, or else a line that equals one in an earlier file would be "
                "taken for that run and skipped. Name the field that identifies each run, or give this file a prefix "
                "of its own, as in --id-prefix 2027-01-. To finish a file that was begun with neither, give "
                "--id-prefix '', which makes the same ids."
            )
        from sagaflow.cli.runs.start_file import start_all

        return await start_all(
            connection, name, source, id_field=id_field, id_prefix=id_prefix or "", labels=labels, as_json=as_json
        )
    if not has_input or id_field or id_prefix:
        raise click.UsageError(
            "Give --input for one run, or --from for many. --id-field and --id-prefix go with --from."
        )
    async with connection.client() as client:
        handle = await client.start(name, by_hand(input), id=id, labels=labels)
        if not handle.recorded:
            tell(
                f'No orchestrator has recorded run "{handle.id}" yet. The start is safe in its queue, and is checked '
                f'when one reads it. See that `sagaflow orchestrator` or `sagaflow dev` is running saga "{name}"; '
                "or, if it is choreographed, its first participant."
            )
            if not wait:
                if as_json:
                    unknown: dict[str, Any] = {"status": None, "reason": None, "steps": []}
                    output.print_json({"id": handle.id, "saga": name, **unknown, "recorded": False})
                else:
                    output.print_lines([output.line("Run ", (handle.id, "bold"), f" of {name} is queued")])
                return Exit.OK
        elif wait and id is None:
            # Print the generated id now, because the user would never see it after pressing Ctrl-C.
            tell(f'Waiting for run "{handle.id}".')
        run = await (handle.wait(timeout) if wait else handle.status())
    _print(connection, run, as_json)
    if not wait or run.status == "completed":
        return Exit.OK
    return Exit.RUN_STOPPED if run.status == "stopped" else Exit.RUN_NOT_COMPLETED


def _print(connection: ConnectionOptions, run: "Run[Any]", as_json: bool) -> None:
    from sagaflow.cli.common import output
    from sagaflow.cli.common.command_lines import command_line
    from sagaflow.cli.runs import render
    from sagaflow.ops.runs import outline

    if as_json:
        return output.print_json({**vars(outline(run)), "recorded": True})
    lines = render.headline(outline(run))
    if failure := run.failure:
        lines.append(output.line("  ", render.failure_text(failure)))
    if run.status != "completed":
        lines.append(output.line("  For more: ", (command_line(connection, "show", run.id), "bold cyan")))
    output.print_lines(lines)
