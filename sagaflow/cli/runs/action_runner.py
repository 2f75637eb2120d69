"""Applies an operator's action, such as retry or cancel, to one run or to every run that matches a filter."""

from typing import TYPE_CHECKING, Any

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import confirm
from sagaflow.process.exit_codes import Exit

if TYPE_CHECKING:
    from sagaflow.store.runs import Filter


async def act(
    verb: str, *, id: str | None, wanted: "Filter | None", dry_run: bool, yes: bool, **arguments: Any
) -> Exit:
    from sagaflow.ops.runs import load_run
    from sagaflow.store.runs import Filter

    if id is not None and wanted and (verb == "resolve" or "input" in arguments) and wanted == Filter(step=wanted.step):
        # When an id is given, --step is not a filter. It names the step to resolve or correct.
        arguments["step"], wanted = wanted.step, None
    if id is None and wanted:
        if arguments.pop("stop") is not None:
            raise click.UsageError("--stop is for one run. With filters, each run's present stop is used.")
        return await _act_on_many(verb, wanted, dry_run=dry_run, yes=yes, **arguments)
    if id is None or wanted:
        raise click.UsageError(f"Say what to {verb}: a run's ID, or filters such as --status stopped, but not both.")
    if not dry_run:
        return await _act_on_one(verb, id=id, **arguments)
    async with arguments["connection"].store() as store:
        tell(f'This would {verb} run "{id}", which is {(await load_run(store, id)).run.head.status}.')
    return Exit.OK


async def _act_on_many(
    verb: str,
    wanted: "Filter",
    *,
    connection: ConnectionOptions,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    by: str | None,
    wait: float = 0,
    **details: Any,
) -> Exit:
    from sagaflow.cli.common import output
    from sagaflow.cli.common.progress import progress_bar
    from sagaflow.client.arguments import whoami
    from sagaflow.core.protocol.messages import Verb
    from sagaflow.ops import bulk
    from sagaflow.ops.runs import counted

    async with connection.console() as console:
        wanted = wanted.at(await console.runs.now())  # The audit record gives the times that were used.
        targets = await bulk.choose(console.runs, Verb(verb), wanted)
        what = f"{verb} {counted(len(targets), 'run')} ({bulk.by_saga(targets)})"
        if dry_run or not targets:
            ids = [target.id for target in targets]
            output.print_json({"matched": len(ids), "ids": ids}) if as_json else output.print_lines(
                map(output.line, ids)
            )
            tell(f"This would {what}." if targets else f"No run that matches is in a state to {verb}.")
            return Exit.OK
        confirm(what, yes=yes)
        async with connection.client() as client:
            with progress_bar(verb, len(targets)) as bar:
                details |= {"by": by or whoami(), "advance": bar.add}
                tally = await bulk.apply(console, client, Verb(verb), wanted, targets, **details)
    if as_json:
        output.print_json({"matched": len(targets), **vars(tally)})
    else:
        output.print_lines(map(output.line, [f"{verb}: {tally} (audit {tally.audit})", *tally.examples]))
    return Exit.REFUSED if tally.refused else Exit.OK


async def _act_on_one(verb: str, *, connection: ConnectionOptions, id: str, as_json: bool, **fields: Any) -> Exit:
    from sagaflow.cli.common import output
    from sagaflow.cli.common.command_lines import command_line
    from sagaflow.cli.runs import render
    from sagaflow.core.protocol.messages import Verb
    from sagaflow.core.protocol.status import AT_REST
    from sagaflow.ops.repair import repair

    async with connection.store() as store, connection.client() as client:
        result = await repair(store, client, id, Verb(verb), **fields)
    run, show = result.run, command_line(connection, "show", id)
    if as_json:
        output.print_json({**render.run_json(run, connection), "answer": result.answer})
    else:
        lines = [render.answer(result.answer)] if result.answer else []
        lines += [*render.headline(run), *render.advice_sections(run, connection)]
        if run.status not in AT_REST:
            lines += [output.line(), output.line("To follow it: ", (show, "bold cyan"))]
        output.print_lines(lines)
    if result.refusal:
        tell(f"Error: {result.refusal}")
        return Exit.REFUSED
    if verb == "settle" and not result.answer:
        tell(f"The participant has not answered within {fields['wait']:g} s. Its answer will be in `{show}`.")
        return Exit.TIMEOUT
    return Exit.OK
