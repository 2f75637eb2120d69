"""Queues that a release leaves behind: what `doctor` says of them, and `remove-queue`."""

import asyncio
import sys
from types import ModuleType

import pytest

from sagaflow import App, Participant, Retry, Saga, Step
from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Command, Event, key_of
from sagaflow.core.protocol.status import Direction, Outcome
from sagaflow.ops.metrics import NamespaceCollector
from sagaflow.store.inbox import Write
from tests.cli.support import Deployment, assert_refusal
from tests.site import A, Order, Shop, saga, until
from tests.worker.test_events import Paid, listener

APP = "release:app"
NOTE, STAMP = (Step(f"books.{name}", Order, keep="it changes nothing") for name in ("note", "stamp"))


def books(*steps, subscribes=False):
    service = Participant("books")
    for step in steps:
        service.action(step)(lambda cmd, ctx: None)
    if subscribes:
        service.on(Paid, retry=Retry(attempts=2, delay=600))(lambda event, ctx: 1 / 0)
    return service


@pytest.fixture
def shop():
    shop = Shop()
    shop.on["a"] = lambda cmd, ctx: ctx.emit(Paid(n=cmd.n))
    return shop


@pytest.fixture
def cli(site, urls, tmp_path, monkeypatch):
    """Runs a command. `APP` names an app of the sagas and participants in `app=`."""
    deployment, release = Deployment(tmp_path, urls[0] or "", urls[1]), ModuleType("release")
    monkeypatch.setitem(sys.modules, "release", release)

    async def run(*arguments, app=()):
        sagas = [part for part in app if isinstance(part, Saga)]
        release.app = App(sagas=sagas, participants=[part for part in app if part not in sagas])
        return await asyncio.to_thread(deployment.cli, *arguments, "--namespace", site.settings.namespace)

    return run


async def redeploy(site, old, *parts):
    await old.stop()
    return await site.run(*parts)


async def has_messages(console, queue, count=1):
    return (await console.transport.depth(queue)).ready == count


@pytest.mark.embedded_too
async def test_queue_of_a_removed_subscriber_is_called_unused_and_can_be_removed(site, console, cli, shop):
    order, queue = saga(steps=[A]), site.topology.subscription("books", "Paid").queue
    before, after = ([order, shop.participant, books(NOTE, subscribes=flag)] for flag in (True, False))
    old, console = await site.run(*before), await console()
    await site.finish(order)
    waiting = f"SELECT 1 FROM {site.table('inbox')} WHERE contract = 'books.on-Paid' AND wake_at IS NOT NULL"
    await until(lambda: site.sql(waiting))
    assert_refusal(await cli("remove-queue", APP, queue, "--yes", app=after), 7, "1 consumer")
    assert (await cli("doctor", APP, app=after)).code == 0

    await redeploy(site, old, *after)
    for count in (1, 2):
        await site.finish(order)
        await until(lambda count=count: has_messages(console, queue, count))
    for found, target in ((await cli("doctor", APP, app=after), APP), (await cli("doctor"), "MODULE:APP")):
        assert found.code == 3 and "unused" in found.stdout and "Start a" not in found.stdout
        assert f"sagaflow remove-queue {target} {queue}" in found.stdout
    assert_refusal(await cli("remove-queue", APP, queue, "--yes", app=before), 7, "still uses")
    loss = "2 messages and 1 unfinished call"
    assert_refusal(await cli("remove-queue", APP, queue, app=after), 2, loss, "--yes")
    assert loss in (await cli("remove-queue", APP, queue, "--dry-run", app=after)).stderr
    assert await has_messages(console, queue, 2) and await site.sql(waiting)

    done = await cli("remove-queue", APP, queue, "--yes", "--by", "ops", "--why", "not needed", "--json", app=after)
    assert done.json() == [{"queue": queue, "messages": 2, "unfinished": 1}]
    await site.finish(order)
    assert await console.transport.depth(queue) is None and not await site.sql(waiting)
    assert (await cli("doctor", APP, app=after)).code == 0 and queue not in (await cli("queues", "--json")).stdout
    assert queue not in str(await asyncio.to_thread(NamespaceCollector(site.settings).collect))
    (entry,) = (await cli("audit", "--json")).json()
    assert (entry["by"], entry["what"], entry["outcome"]) == ("ops", f"remove queue {queue}", f"dropped {loss}")
    for name in (queue, site.topology.dead.queue):
        assert_refusal(await cli("remove-queue", APP, name, "--yes", app=after), 5, "not on record")


async def test_removed_step_and_trigger_are_unused_unless_runs_wait_for_the_step(site, console, cli, shop):
    order, topology = saga(steps=[A]), site.topology
    follow = saga("follow", [NOTE])
    old = await site.run(order, shop, books(NOTE, STAMP), follow.starts_on(Paid, lambda event: Order()))
    after = [order, shop.participant, books(NOTE), follow]
    await redeploy(site, old, *after)
    await site.finish(order)
    trigger, steps = topology.trigger("follow", "Paid").queue, [topology.commands("books.stamp", u) for u in (0, 1)]
    console = await console()
    await until(lambda: has_messages(console, trigger))
    found = [one for one in (await cli("doctor", APP, "--json", app=after)).json() if "unused" in one["text"]]
    assert {one["text"].split()[1]: one["ok"] for one in found} == {trigger: False, **{s.queue: True for s in steps}}
    assert (await cli("remove-queue", APP, trigger, "--yes", app=after)).code == 0

    await site.run(theirs := saga("theirs", [STAMP]))
    await site.client.start(theirs, Order())
    await until(lambda: has_messages(console, steps[0].queue))
    found = (await cli("doctor", APP, app=after)).stdout
    assert "unused" not in found and "Start a" not in found and "Deploy" in found
    for route in steps:
        assert_refusal(await cli("remove-queue", APP, route.queue, "--yes", app=after), 7, "1 command")


async def test_queue_of_a_participant_or_saga_that_the_app_lacks_is_removed_only_as_retired(site, console, cli, shop):
    order, topology, nap = saga(steps=[A]), site.topology, Saga("nap", Order).sleep(600)
    ours, queue = [order, shop.participant], topology.subscription("books", "Paid").queue
    old = await site.run(*ours, books(subscribes=True), nap, saga("idle", [A]))
    await site.client.start(nap, Order())
    await redeploy(site, old, *ours)
    await site.finish(order)
    console = await console()
    await until(lambda: has_messages(console, queue))
    found = (await cli("doctor", APP, app=ours)).stdout
    assert 'Start a worker for "books"' in found and "--retired" in found and "unused" not in found

    idle = topology.requests("idle").queue
    for name in (queue, idle):
        assert_refusal(await cli("remove-queue", APP, name, "--yes", app=ours), 7, "cannot tell", "--retired")
    retire = ("remove-queue", APP, "--retired", "--yes", queue, idle)
    assert_refusal(await cli(*retire, topology.requests("nap").queue, app=ours), 7, "1 live run")
    assert await has_messages(console, queue)
    assert (await cli(*retire, app=ours)).code == 0
    assert [await console.transport.depth(name) for name in (queue, idle)] == [None, None]


async def test_event_that_a_removed_subscriber_committed_and_never_published_is_published(site, console, cli):
    mail, mailed = listener("mail", Paid)
    after = [mail, books(NOTE)]
    await redeploy(site, await site.run(books(subscribes=True)), *after)
    owed = Event(name="Paid", id="owed", at=2e9, correlation_id="1", data={"n": 7})
    names = {"saga": "Paid", "id": "1", "uid": "1", "contract": "books.on-Paid", "step": "books.on-Paid"}
    command = Command(**names, direction=Direction.DO, round=1, sent_at=2e9, deadline=1, retry=Retry().policy)
    record = Record(revision=1, round=1, outcome=Outcome.DONE, onward=[owed], parked=command, wake_at=1)
    inbox = (await console()).database.inbox(site.settings.namespace)
    await inbox.write([Write(key_of(command), command.contract, record, command.sent_at)])
    queue = site.topology.subscription("books", "Paid").queue
    done = await cli("remove-queue", APP, queue, "--yes", "--json", app=after)
    assert done.json() == [{"queue": queue, "messages": 0, "unfinished": 0}]
    assert [event for event, _ in await until(lambda: mailed)] == [Paid(n=7)]
