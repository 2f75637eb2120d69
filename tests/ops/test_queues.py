"""Queue health and dead letters."""

import asyncio

import pytest
from pamqp import encode

from sagaflow import Refused
from sagaflow.ops import dead_letters
from sagaflow.ops.queues import queue_health
from tests.site import A, B, Order, Shop, always, saga, until
from tests.worker.test_events import Paid, listener


async def health_of(console, subject, kind="do"):
    return next(q for q in (await queue_health(console)).queues if (q.subject, q.kind) == (subject, kind))


@pytest.mark.embedded_too
async def test_commands_are_counted_and_work_with_no_consumer_is_warned_of(site, console):
    away = type(A)("away.x", Order, keep="unused")
    shop, order = Shop(), saga(steps=[A, away])
    await site.run(order, shop)
    console = await console()
    await asyncio.gather(*(site.client.start(order, Order()) for _ in range(30)))

    async def all_waiting():
        queue = await health_of(console, "away.x")
        return queue.outstanding == queue.ready == 30 and queue

    queue = await until(all_waiting)
    assert (queue.participant, queue.consumers) == ("away", 0) and 0 < queue.oldest_seconds < 60
    assert 'Start a worker for "away"' in queue.warning
    busy = await health_of(console, "shop.a")
    assert (busy.outstanding, busy.consumers, busy.warning) == (0, 1, None)


@pytest.mark.embedded_too
async def test_dead_letter_survives_any_number_of_looks_and_is_replayed_or_discarded(site, console):
    shop, order, hooks = Shop(), saga(steps=[A]), [always(OSError("down"))]
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=cmd.n))
    books, booked = listener("books", Paid, hook=lambda event, ctx: hooks and hooks[0](event, ctx))
    await site.run(order, shop, books)
    console, another = await console(), await console()
    for n in (1, 2):
        await site.finish(order, Order(n=n))

        async def buried(n=n):
            return await dead_letters.count(console) == n

        await until(buried)
    for _ in range(55):  # Together, more than any other queue's delivery limit.
        (first, second), seen_by_another = await asyncio.gather(*map(dead_letters.read, (console, another)))
        assert seen_by_another == [first, second]
    assert first.about.startswith("event Paid") and first.envelopes[0]["data"] == "**********"
    assert (await health_of(console, "books.on-Paid", "events")).dead_letters == 2

    hooks.clear()
    for letter, replay in ((second, True), (first, False)):
        done = await dead_letters.clear(
            console, lambda one, id=letter.id: one.id == id, replay=replay, what="one", by="ops", why=None
        )
        assert [one.id for one in done] == [letter.id]
    assert [event.n for event, _ in await until(lambda: booked)] == [2] and await dead_letters.read(console) == []
    assert [(a.what, a.by, a.outcome) for a in await console.admin.audits(9)] == [
        ("discard dead letters: one", "ops", "1 done"),
        ("replay dead letters: one", "ops", "1 done"),
    ]


@pytest.mark.both_modes
async def test_property_that_the_library_cannot_decode_costs_only_its_own_message(site, console, monkeypatch):
    shop, order, route = Shop(), saga(steps=[A, B]), site.topology.commands(A.contract, False)
    await site.run(order, shop)
    console, honest = await console(), encode.METHODS["shortstr"]
    monkeypatch.setitem(encode.METHODS, "shortstr", lambda text: b"\x02\xff\xfe" if text == "poison" else honest(text))
    await site.publish(route, b"one", message_id="poison")
    await site.publish(site.topology.dead, b"two", message_id="poison")
    assert (await site.finish(order)).status == "completed"

    async def both():
        return len(letters := await dead_letters.read(console)) == 2 and letters

    letters = await until(both)
    assert all("properties cannot be decoded" in letter.reason for letter in letters)
    assert {(await dead_letters.find(console, letter.id, reveal=True)).body for letter in letters} == {b"one", b"two"}


async def test_letter_that_names_a_foreign_exchange_is_not_replayed_and_is_kept(site, console):
    await site.run(saga())
    headers = {"sagaflow-reason": "made up", "sagaflow-exchange": "amq.direct", "sagaflow-queue": "theirs"}
    await site.publish(site.topology.dead, b"{}", headers=headers)
    console = await console()
    await until(lambda: dead_letters.count(console))
    with pytest.raises(Refused, match="did not come by an exchange of this namespace"):
        await dead_letters.clear(console, lambda letter: True, replay=True, what="all", by="ops", why=None)
    assert len(await dead_letters.read(console)) == 1
    assert (await console.admin.audits(1))[0].outcome == "cut short: 0 done"
