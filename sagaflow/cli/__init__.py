"""The command line. Each command imports its slow dependencies only when it runs, so that `--help` is quick."""

import sys
from typing import Any, NoReturn

import click

from sagaflow.cli.admin import dead_letters, monitoring, recover, remove_queue, server_setup
from sagaflow.cli.apps import definitions, other_languages, project
from sagaflow.cli.common.exits import explain
from sagaflow.cli.processes import dashboard, serve
from sagaflow.cli.runs import repair, show, start


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Keep the order in which a new user needs them. click would sort them.

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, BrokenPipeError, EOFError) as error:
            ctx.exit(explain(error))  # click would exit with 1 for each of these, and that code is reserved for bugs.


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
    commands=[
        project.init,
        serve.dev,
        serve.run,
        serve.orchestrator,
        serve.worker,
        serve.relay,
        serve.servers,
        start.start,
        show.list_runs,
        show.show,
        *repair.COMMANDS,
        recover.recover,
        dashboard.dashboard,
        monitoring.queues,
        remove_queue.remove_queue,
        dead_letters.dead_letters,
        monitoring.audit,
        monitoring.doctor,
        server_setup.migrate,
        server_setup.permissions,
        definitions.check,
        definitions.diagram,
        other_languages.schema,
        other_languages.conformance,
    ],
)
@click.version_option(package_name="sagaflow-rabbitmq")
def cli() -> None:
    """Run sagas on RabbitMQ and PostgreSQL, look at their runs, and repair the ones that stop.

    \b
    Examples:
      sagaflow dev shop:app
      sagaflow servers
      sagaflow orchestrator shop.orders:app
      sagaflow worker shop.payments:app
      sagaflow start place_order --input '{"sku": "tea"}' --id order-42 --wait
      sagaflow list --status stopped
      sagaflow show order-42
    """


def run(arguments: list[str] | None, program: str) -> int:
    """Return the exit code."""
    try:
        return int(cli.main(arguments, prog_name=program, standalone_mode=False) or 0)
    except Exception as error:
        return explain(error)


def main() -> NoReturn:
    sys.exit(run(None, "sagaflow"))
