"""What `dev` says once it is ready: where its state is, and what to try next."""

import json
from typing import Any

from sagaflow.cli.common.command_lines import command_line
from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.core.definition.app import App
from sagaflow.core.definition.saga import Saga
from sagaflow.settings import DEFAULT_FILE, Settings, address


def welcome(target: str, app: App, connection: ConnectionOptions, dashboard_url: str | None) -> str:
    settings = connection.settings
    # Another terminal does not have this one's variables, so the commands spell out all that is safe to show.
    there = ConnectionOptions(
        database_url=settings.database_url, namespace=None if _is_usual(settings) else settings.namespace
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
        command_line(there, "start", saga.name, "--input", _sketch(saga), "--id", "first", "--wait")
        for saga in app.all_sagas()[:1]
    ]
    commands += [command_line(there, "show", "first"), command_line(there, "list")]
    lines += [f"    {command}" for command in commands]
    if dashboard_url:
        lines.append(f"The dashboard is at {dashboard_url}")
    if not settings.broker_url and (missing := _unhandled(app)):
        lines.append(
            f"No participant in this app handles {', '.join(missing)}, so runs will wait there until their "
            "deadline. List every participant in App(participants=[...])."
        )
    return "\n".join(["", *lines, ""])


def _is_usual(settings: Settings) -> bool:
    return bool(settings.namespace == Settings.model_fields["namespace"].default)


def _sketch(saga: Saga[Any]) -> str:
    """The input's required fields, with their values left for the reader."""
    fields = getattr(saga.input.model, "model_fields", None)
    if fields is None:
        return "<input as JSON>"
    names = [field.alias or name for name, field in fields.items() if field.is_required()]
    return "{" + ", ".join(f"{json.dumps(name)}: ..." for name in names) + "}"


def _unhandled(app: App) -> list[str]:
    handled = {step.contract for participant in app.participants.values() for step in participant.steps}
    return sorted({step.contract for saga in app.all_sagas() for step in saga.plan.steps} - handled)
