"""Mail to customers and merchants. Run it with `sagaflow worker workers.notifications:app`.

A mail server takes no idempotency key, so the step only queues the message, once, in a table for a relay to send.
"""

from typing import Any

from sagaflow import App, Participant, TxContext
from workers.contracts import Mail, send_mail
from workers.orders import place_order_choreographed


async def create_tables(tx: Any) -> None:
    await tx.execute(
        """CREATE TABLE IF NOT EXISTS mail (
            id        text PRIMARY KEY,
            run_id    text NOT NULL,
            recipient text NOT NULL,
            subject   text NOT NULL,
            body      text NOT NULL
        )"""
    )


notifications = Participant("notifications", setup=create_tables)


@notifications.action(send_mail, transactional=True)
async def queue_mail(cmd: Mail, ctx: TxContext) -> None:
    await ctx.tx.execute(
        "INSERT INTO mail (id, run_id, recipient, subject, body) VALUES ($1, $2, $3, $4, $5)",
        ctx.idempotency_key,
        ctx.run_id,
        cmd.to,
        cmd.subject,
        cmd.body,
    )


app = App(sagas=[place_order_choreographed], participants=[notifications])
