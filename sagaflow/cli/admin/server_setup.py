"""The commands that prepare servers for processes with few rights: migrate and permissions."""

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import Utf8, with_connection_options


@click.command(short_help="Create or upgrade sagaflow's tables.")
@click.argument("targets", metavar="[MODULE:APP]...", nargs=-1)
@click.option(
    "--grant", type=Utf8(), metavar="ROLE", multiple=True, help="Let this role use the tables, but not alter them."
)
@click.option("--sql", is_flag=True, help="Print the SQL, and connect to nothing.")
@click.option(
    "--since", type=click.IntRange(0), metavar="N", default=0, help="With --sql: the schema's present version."
)
@with_connection_options(broker=False)
async def migrate(
    connection: ConnectionOptions, targets: tuple[str, ...], grant: tuple[str, ...], sql: bool, since: int
) -> None:
    """Create or upgrade sagaflow's tables in PostgreSQL, and call the `setup` of each app's participants.

    Processes do both when they start, unless SAGAFLOW_MIGRATE=no.

    \b
    Examples:
      sagaflow migrate shop.inventory:app --grant inventory
      sagaflow migrate --sql --grant orders | psql "$ADMIN_URL"
    """
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.store.postgres.database import Postgres
    from sagaflow.store.postgres.schema import upgrade_script
    from sagaflow.store.sql.schema import migrations
    from sagaflow.worker.startup import set_up

    if sql and targets:
        raise click.UsageError("--sql cannot show what a participant's setup would do. Leave out the app.")
    if sql:
        return click.echo(f"BEGIN;\n\n{upgrade_script(since, grant)}\nCOMMIT;")
    participants = [participant for target in targets for participant in load_app(target).participants.values()]
    database, version = Postgres(connection.settings.database()), len(migrations("postgres"))
    try:
        await database.open()
        if grant:
            await database.run_script(upgrade_script(version, grant))
        for participant in participants:
            await set_up(participant, database)
    finally:
        await database.close()
    tell(f"The schema is at version {version}.")


@click.command(short_help="Print least-privilege RabbitMQ definitions for an app.")
@click.argument("target", metavar="MODULE:APP")
@click.option("--vhost", type=Utf8(), default="/", help="The virtual host.")
@click.option("--namespace", metavar="NAME", help="[default: $SAGAFLOW_NAMESPACE, or sagaflow]")
def permissions(target: str, vhost: str, namespace: str | None) -> None:
    """Print the app's exchanges, queues and bindings, and a user's permissions for each service. It needs no servers.

    \b
    Example:
      sagaflow permissions shop:app > definitions.json
      rabbitmqctl import_definitions definitions.json
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.ops.permissions import definitions

    found = definitions(load_app(target), ConnectionOptions(namespace=namespace).settings.namespace, vhost)
    output.print_json(found)
    users = ", ".join(entry["user"] for entry in found["permissions"])
    tell(f"Before importing this, create these users with `rabbitmqctl add_user`: {users}.")
