"""What the soak runs besides the shop's own services."""

from sagaflow import App, Participant, RunCompensated, RunCompleted, TxContext
from sagaflow.core.definition.events import RunEvent
from workers import notifications, orders, payments, purchasing, shipping, wholesale

archive = Participant("archive")


async def file_ending(event: RunEvent, ctx: TxContext) -> None:
    if "/" not in event.run_id:  # A child's endings are not its customer's.
        await ctx.tx.execute("INSERT INTO trail (run_id, what) VALUES ($1, $2)", event.run_id, type(event).__name__)


archive.on(RunCompleted, transactional=True)(file_ending)
archive.on(RunCompensated, transactional=True)(file_ending)

sagas = App(sagas=[*orders.app.all_sagas(), *wholesale.app.all_sagas()])
back_office = App(participants=[purchasing.purchasing, archive])
together = App(
    sagas=list(sagas.all_sagas()), participants=[payments.payments, shipping.shipping, notifications.notifications]
)
