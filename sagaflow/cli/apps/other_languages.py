"""The commands for participants in other languages: schema and conformance."""

import json
import re
from pathlib import Path
from typing import Any

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import Seconds, Utf8, json_option, json_value_option, with_connection_options
from sagaflow.process.exit_codes import Exit

_VERDICTS = {True: ("passed", "green"), False: ("FAILED", "bold red"), None: ("not checked", "dim")}


@click.command(short_help="Print AsyncAPI for an app's steps.")
@click.argument("target", metavar="[MODULE:APP]", required=False)
@click.option(
    "--envelopes",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Instead, write the JSON Schemas of the envelopes into this folder.",
)
@click.option("--namespace", metavar="NAME", help="[default: $SAGAFLOW_NAMESPACE, or sagaflow]")
def schema(target: str | None, envelopes: Path | None, namespace: str | None) -> None:
    """Print AsyncAPI 3, as JSON, for the steps that an app commands or handles. It needs no servers.

    \b
    Examples:
      sagaflow schema shop:app > asyncapi.json
      sagaflow schema --envelopes schemas
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.ops.asyncapi import asyncapi
    from sagaflow.ops.envelope_schemas import envelope_schemas

    if target and not envelopes:
        output.print_json(asyncapi(load_app(target), target, ConnectionOptions(namespace=namespace).settings.namespace))
    elif envelopes and not target:
        try:
            envelopes.mkdir(parents=True, exist_ok=True)
            for name, document in envelope_schemas().items():
                (envelopes / f"{name}.json").write_text(json.dumps(document, indent=2) + "\n", "utf-8")
        except OSError as error:
            raise click.UsageError(f"Cannot write into {envelopes}: {error.strerror}. Name another folder.") from None
        tell(f"Wrote the schemas into {envelopes}.")
    else:
        raise click.UsageError("Give either an app, as in shop:app, or --envelopes DIR.")


@click.command(short_help="Test a running participant's inbox, by really running a step.")
@click.argument("contract", metavar="PARTICIPANT.STEP", type=Utf8())
@json_value_option("--input", required=True, help="An input with which the step succeeds.")
@click.option("--compensate", is_flag=True, help="Test the step's compensation too, which undoes both runs.")
@click.option("--timeout", type=Seconds(zero=False), default=10, help="How long to wait for each reply.")
@json_option
@with_connection_options()
async def conformance(
    connection: ConnectionOptions, contract: str, input: Any, compensate: bool, timeout: float, as_json: bool
) -> Exit:
    """Test that a running participant, in any language, handles repeats, stale rounds and settles.

    It really runs the step: twice, and more often if the participant is faulty. Use a test deployment.
    It needs only the broker, and exits with 3 if a rule is broken.

    \b
    Example:
      sagaflow conformance warehouse.reserve --input '{"sku": "tea", "quantity": 1}' --compensate
    """
    from sagaflow.cli.common import output
    from sagaflow.core.protocol.limits import NAME, PARTICIPANT
    from sagaflow.ops.conformance import check

    if not re.fullmatch(rf"{PARTICIPANT}\.{NAME}", contract):
        raise click.UsageError(f"{contract!r} is not PARTICIPANT.STEP. Write it as in warehouse.reserve.")
    findings = await check(connection.settings, contract, input, compensate=compensate, timeout=timeout)
    if as_json:
        output.print_json(findings)
    else:
        output.print_lines(
            output.columns(
                [_VERDICTS[f.passed], f.rule, f.statement + (f" ({f.detail})" if f.passed is None else "")]
                for f in findings
            )
        )
    broken = [finding for finding in findings if finding.passed is False]
    for finding in broken:
        tell(f'Error: Step "{contract}" breaks the rule "{finding.rule}": {finding.detail}.')
    return Exit.CONFIGURATION if broken else Exit.OK
