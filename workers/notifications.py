"""Mail to customers and merchants. Run it with `sagaflow worker workers.notifications:app`.

A mail server takes no idempotency key, so the step only queues the message, once, in a table for a relay to send.
"""

from collections.abc import Iterable
from typing import Any

from sagaflow import App, BatchContext, Context, Participant, TxContext
from workers.contracts import Mail, apologise, send_mail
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


async def queue(tx: Any, mails: Iterable[tuple[Mail, Context]]) -> None:
    await tx.executemany(
        "INSERT INTO mail (id, run_id, recipient, subject, body) VALUES ($1, $2, $3, $4, $5)",
        [(ctx.idempotency_key, ctx.run_id, mail.to, mail.subject, mail.body) for mail, ctx in mails],
    )


@notifications.batch(send_mail)
async def queue_mail(cmds: list[Mail], ctx: BatchContext) -> list[None]:
    await queue(ctx.tx, zip(cmds, ctx.items, strict=True))
    return [None] * len(cmds)


@notifications.compensation(apologise, transactional=True)
async def queue_apology(cmd: Mail, result: None, ctx: TxContext) -> None:
    await queue(ctx.tx, [(cmd, ctx)])


app = App(sagas=[place_order_choreographed], participants=[notifications])
