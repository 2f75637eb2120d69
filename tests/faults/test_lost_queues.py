"""The queue of a subscription that is on record is declared again while its subscriber is down."""

from sagaflow.ops.console import open_console
from tests.site import A, Shop, saga, until
from tests.worker.test_events import Paid, listener


async def test_process_that_reconnects_declares_the_queues_of_absent_subscribers(site):
    """It emits nothing itself. The emitter may be a service whose database has no record of the subscription."""
    (books, _), queue = listener("books", Paid), site.topology.subscription("books", "Paid").queue
    await (await site.run(books)).stop()
    bystander = await site.run(saga(steps=[A]))
    console = await site.stack.enter_async_context(open_console(site.settings))
    await console.transport.delete(queue)
    await bystander.environment.transport._in.close()
    await until(lambda: console.transport.depth(queue))


async def test_subscribers_queue_with_other_arguments_does_not_hold_events_up(site):
    shop, order, (books, _), (mail, mailed) = Shop(), saga(steps=[A]), listener("books", Paid), listener("mail", Paid)
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=1))
    await (await site.run(books)).stop()
    channel, queue = await site.channel(), site.topology.subscription("books", "Paid").queue
    await channel.queue_delete(queue)
    await channel.declare_queue(queue, durable=True)
    await site.run(order, shop, mail)
    await site.finish(order)
    await until(lambda: mailed)
