"""The remove-queue command."""

import click

from sagaflow.cli.common.connection import ConnectionOptions
from sagaflow.cli.common.exits import tell
from sagaflow.cli.common.options import (
    Utf8,
    confirm,
    confirm_options,
    json_option,
    who_options,
    with_connection_options,
)


@click.command("remove-queue", short_help="Delete the queue of a subscription, step or saga that is gone.")
@click.argument("target", metavar="MODULE:APP")
@click.argument("queues", metavar="QUEUE...", type=Utf8(), nargs=-1, required=True)
@click.option("--retired", is_flag=True, help="The queue's participant or saga is in no app any more.")
@who_options
@confirm_options
@json_option
@with_connection_options()
async def remove_queue(
    connection: ConnectionOptions,
    target: str,
    queues: tuple[str, ...],
    retired: bool,
    by: str | None,
    why: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Delete queues that the app no longer has, with their messages and the retries that wait in the inbox.

    It refuses a queue that has a consumer, that the app uses, or that live runs need. `sagaflow doctor MODULE:APP`
    names the unused ones.

    \b
    Example:
      sagaflow remove-queue shop.mail:app sagaflow.events.mail.OrderPlaced --dry-run
    """
    from sagaflow.cli.common import output
    from sagaflow.cli.common.app_loader import load_app
    from sagaflow.client.arguments import whoami
    from sagaflow.ops.unused_queues import check_removable, remove

    app, names = load_app(target), list(dict.fromkeys(queues))
    async with connection.console() as console:
        found = [await check_removable(console, app, name, retired=retired) for name in names]
        what = ", and ".join(f"delete {one.queue} with {one.contents}" for one in found)
        if dry_run:
            tell(f"This would {what}.")
        else:
            confirm(what, yes=yes)
            for index, name in enumerate(names):
                found[index] = await remove(console, app, name, retired=retired, by=by or whoami(), why=why)
                tell(f"Deleted {name} with {found[index].contents}.")
    if as_json:
        output.print_json(found)
