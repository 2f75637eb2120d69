"""A real worker freezes for longer than its lease, with one run of each mode in its hands, and then goes on."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

from sagaflow.core.engine import transition
from tests.faults.frozen import sagas
from tests.processes import Processes
from tests.site import Order, Shop


@pytest.fixture
def frozen(site, tmp_path, short_leases, monkeypatch):
    """The frozen worker is still a consumer, so what it is sent meanwhile has to be sent again."""
    monkeypatch.setattr(transition, "FIRST_RESEND", 0.3)
    settings, resume = site.settings, tmp_path / "resume"

    @asynccontextmanager
    async def freeze(how, transactional):
        env = {"RESUME": str(resume), "BLOCK": "1" * (how == "blocked loop"), "TRANSACTIONAL": "1" * transactional}
        with Processes(tmp_path, settings.broker_url, settings.database_url, settings.namespace, env=env) as processes:
            worker = processes.start("worker", "tests.faults.frozen:app", "--concurrency", 1)
            await asyncio.gather(site.run(*sagas), asyncio.to_thread(worker.ready))
            handles = [await site.client.start(order, Order()) for order in sagas]
            stalled = await asyncio.to_thread(worker.logged, "stalled", 2)
            if how == "SIGSTOP":
                worker.signal(signal.SIGSTOP)
            yield handles, {line["key"] for line in stalled}
            resume.touch()
            worker.signal(signal.SIGCONT)
            await asyncio.to_thread(worker.logged, "resumed", 2)
            assert await asyncio.to_thread(worker.stop) == 0  # It drains, so it has done all that it will.
            assert len(worker.events("stalled")) == 2

    return freeze


@pytest.mark.parametrize(("how", "transactional"), [("SIGSTOP", False), ("SIGSTOP", True), ("blocked loop", True)])
async def test_worker_that_wakes_after_a_takeover_changes_nothing(site, frozen, how, transactional):
    shop = Shop(transactional=transactional)
    async with frozen(how, transactional) as (handles, keys):
        await site.work(*sagas, shop)
        before = [await site.record_of(handle) for handle in handles]
    assert {key for what, key in shop.keys if what != "c"} == keys
    for handle, first in zip(handles, before, strict=True):
        run = await site.record_of(handle)
        assert (run.status, run.flags, run.steps) == ("completed", (), first.steps)
        assert [note.event for note in await site.history(run.id)].count("done") == 2
    assert await site.sql("SELECT 1 FROM sagaflow.inbox WHERE record::text LIKE '%\"late\"%'") == []
    assert sorted(await site.effects()) == (["a", "b", "c", "c"] if transactional else [])


async def test_step_of_a_paused_worker_is_unknown_to_a_cancel_and_is_undone_once_it_proves_done(site, frozen):
    shop = Shop()
    async with frozen("SIGSTOP", False) as (handles, _):
        for handle in handles:
            await handle.cancel()
        # Otherwise the successor may find the lapsed claims before the settles reach it, and run the steps again.
        await site.sql("UPDATE sagaflow.inbox SET wake_at = NULL")
        await site.work(*sagas, shop)
        assert {(await site.record_of(handle, "stopped", "compensated")).reason for handle in handles} == {"unknown"}
        assert shop.calls == []
    assert {(await site.record_of(handle)).status for handle in handles} == {"compensated"}
    assert sorted(shop.calls) == ["-a", "-b"]
