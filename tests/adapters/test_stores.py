"""The inbox and the outbox give the same answers in every service's database."""

import pytest
from msgspec.structs import replace

from sagaflow.core.inbox import Record
from sagaflow.store.inbox import Write
from sagaflow.store.outbox import Held
from tests.store.test_contracts import check_inbox


@pytest.fixture
async def database(service, site):
    database = service.adapter().database(4)
    site.stack.push_async_callback(database.close)
    await database.open()
    return database


def first(key, sent_at=100, era=None, **fields):
    return Write(key, "shop.a", Record(revision=1, written_at=sent_at, saga="order", **fields), sent_at, era=era)


async def test_record_has_one_winner_for_each_revision(database):
    await check_inbox(database)
    inbox = database.inbox("one")
    assert await inbox.write([first("key")]) == [True]
    assert await inbox.write([first("KEY"), first("key"), first("other")]) == [True, False, True]
    assert await database.inbox("two").write([first("key")]) == [True]
    second = replace(first("key").record, revision=2)
    assert await inbox.write([Write("key", "shop.a", second, 100, follows=99.5)]) == [False]
    assert await inbox.write([Write("key", "shop.a", second, 50, follows=100)]) == [True]
    assert list((await inbox.recent("shop.a", 100, 0, None, 10, 1000)).records) == ["KEY", "key", "other"]


async def test_fence_refuses_earlier_eras_and_recent_records_come_in_pages(database):
    inbox = database.inbox("one")
    await inbox.fence("order", 20)
    await inbox.fence("order", 10)
    assert await inbox.write([first("a", era=19), first("b", era=20), first("c"), first("d", 101)]) == [
        False,
        *[True] * 3,
    ]
    assert [await inbox.is_fenced("order", era) for era in (19, 20)] == [True, False]
    for limit, max_bytes in ((1, 1000), (10, 1)):
        pages = [await inbox.recent("shop.a", 0, 0, None, limit, max_bytes)]
        while pages[-1].next:
            pages.append(await inbox.recent("shop.a", 0, 0, pages[-1].next, limit, max_bytes))
        assert [list(page.records) for page in pages if page.records] == [["b"], ["c"], ["d"]]


async def test_only_records_below_the_watermark_with_no_timer_are_pruned_and_none_takes_their_place(database):
    inbox, admin = database.inbox("one"), database.admin("one")
    await inbox.write([first("old"), first("timed", wake_at=1), first("new", 300)])
    assert await admin.prune_inbox(1000, 10) == 0
    await admin.raise_watermark(200)
    await admin.raise_watermark(150)
    assert await admin.prune_inbox(1000, 10) == 1
    found = await inbox.read(["old", "timed", "new"])
    assert [(record.revision, mark) for record, mark in found] == [(0, 200), (1, 200), (1, 200)]
    assert await inbox.write([first("old")]) == [False]


async def test_outbox_row_is_taken_once_until_its_reservation_ends(database):
    outbox = database.outbox("one")
    await outbox.hold([Held("topic", key, 10, key * 10) for key in "abc"])
    await outbox.withdraw("topic", ["b"])
    assert await outbox.take(["topic"], 9, 10, 1000) == await outbox.take(None, 11, 10, 1000) == []
    ((id, body),) = await outbox.take(["topic"], 11, 10, 1)
    assert [body, *(body for _, body in await outbox.take(["topic"], 11, 10, 1000))] == ["a" * 10, "c" * 10]
    await outbox.remove([id])
    assert [body for _, body in await outbox.take(["topic"], 100, 10, 1000)] == ["c" * 10]
