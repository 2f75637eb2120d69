"""The message that `sagaflow dev` prints when it is ready: where its state is stored, and which commands to try."""

import json
from typing import Any

from sagaflow.cli.common.command_lines import command_line
from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.core.definition.app import App
from sagaflow.core.definition.saga import Saga
from sagaflow.settings import DEFAULT_FILE, Settings, address


def welcome(target: str, app: App, connection: ConnectionOptions, dashboard_url: str | None) -> str:
    settings = connection.settings
    # Another terminal does not share this one's environment variables, so the suggested commands include every
    # setting that is safe to print.
    shown_options = ConnectionOptions(
        database_url=settings.database_url, namespace=None if _has_default_namespace(settings) else settings.namespace
    )
    if settings.broker_url:
        lines = [
            f"Running {target} on {address(settings.brokers()[0])}. Its state is in {address(settings.database())}.",
            "In another terminal, with the same SAGAFLOW_BROKER_URL and SAGAFLOW_DATABASE_URL:",
        ]
    else:
        file = settings.sqlite_file()
        lines = [
            f"Running {target} embedded, with no servers. Its state is in {(file or DEFAULT_FILE).resolve()}.",
            "In another terminal:" if file else "In another terminal, in this folder:",
        ]
    commands = [
        command_line(shown_options, "start", saga.name, "--input", _input_template(saga), "--id", "first", "--wait")
        for saga in app.all_sagas()[:1]
    ]
    commands += [command_line(shown_options, "show", "first"), command_line(shown_options, "list")]
    lines += [f"    {command}" for command in commands]
    if dashboard_url:
        lines.append(f"The dashboard is at {dashboard_url}")
    if not settings.broker_url and (missing := _unhandled(app)):
        lines.append(
            f"No participant in this app handles {', '.join(missing)}, so runs will wait there until their "
            "deadline. List every participant in App(participants=[...])."
        )
    return "\n".join(["", *lines, ""])


def _has_default_namespace(settings: Settings) -> bool:
    return bool(settings.namespace == Settings.model_fields["namespace"].default)


def _input_template(saga: Saga[Any]) -> str:
    """Return a JSON template of the required fields of the saga's input, with `...` in place of each value."""
    fields = getattr(saga.input.model, "model_fields", None)
    if fields is None:
        return "<input as JSON>"
    names = [field.alias or name for name, field in fields.items() if field.is_required()]
    return "{" + ", ".join(f"{json.dumps(name)}: ..." for name in names) + "}"


def _unhandled(app: App) -> list[str]:
    handled = {step.contract for participant in app.participants.values() for step in participant.steps}
    return sorted({step.contract for saga in app.all_sagas() for step in saga.plan.steps} - handled)
