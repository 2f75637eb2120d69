"""The database loses its latest commits while processes stay up. The tests stage that by putting earlier rows back."""

import asyncio

import pytest

from sagaflow import App, Refused
from sagaflow.core.engine import rules
from sagaflow.core.inbox import Record
from sagaflow.core.protocol.messages import Action, Start, Verb, key_of
from sagaflow.core.protocol.status import Outcome
from sagaflow.ops.deploy_check import check_deploy
from sagaflow.orchestrator.processor import RunProcessor
from sagaflow.process.backends import connect
from sagaflow.process.exit_codes import Exit
from sagaflow.store.inbox import Write
from sagaflow.store.runs import Change
from tests.cli.support import Deployment, assert_refusal
from tests.core.driver import reply_to, three_steps
from tests.dashboard.support import look, visitor
from tests.site import A, Order, Shop, saga, until


async def opened(site):
    environment = connect(site.settings, may_embed=True)
    await environment.database.open()
    site.stack.push_async_callback(environment.database.close)
    return environment


async def change(database, script):
    async with database.transaction() as transaction:
        await transaction.connection.execute(script)
        await transaction.commit()


async def back_up(site, database):
    """Return a function that puts the runs back as they are now."""
    tables = {name: site.table(name) for name in ("runs", "journal")}
    await change(database, "".join(f"CREATE TABLE old_{n} AS SELECT * FROM {t};" for n, t in tables.items()))
    script = "".join(f"DELETE FROM {t}; INSERT INTO {t} SELECT * FROM old_{n};" for n, t in tables.items())
    return lambda: change(database, script)


async def send(orchestrator, message):
    return (await orchestrator.apply({"1": [message]}))["1"].messages


@pytest.mark.embedded_too
async def test_run_that_the_database_has_lost_is_not_written_back_without_its_journal(site):
    environment = await opened(site)
    orchestrator = RunProcessor(App(sagas=[three_steps()]), environment, {})
    lose_commits = await back_up(site, environment.database)
    (command,) = await send(orchestrator, Start(saga="order", id="1", input={}))
    await lose_commits()
    assert not await send(orchestrator, reply_to(command, "done"))
    assert await site.sql(f"SELECT id FROM {site.table('runs')}") == []


@pytest.mark.embedded_too
@pytest.mark.parametrize("further", [False, True], ids=["same revision", "later revision"])
async def test_cached_run_gives_way_to_a_stored_one_with_another_history(site, further):
    environment = await opened(site)
    first, second = (RunProcessor(App(sagas=[three_steps()]), environment, {}) for _ in range(2))
    (reserve,) = await send(first, Start(saga="order", id="1", input={}))
    lose_commits = await back_up(site, environment.database)
    (charge,) = await send(first, reply_to(reserve, "done"))
    await lose_commits()
    await send(second, Action(saga="order", id="1", verb=Verb.CANCEL, by="ada"))
    if further:
        await send(second, Action(saga="order", id="1", verb=Verb.SETTLE, by="ada"))

    assert not await send(first, reply_to(charge, "done"))
    (undo,) = await send(first, reply_to(reserve, "done"))
    assert (undo.step, undo.direction) == (reserve.step, "undo")


async def test_worker_does_not_overwrite_another_history_and_records_an_attempt_whose_claim_was_lost(site):
    shop, order = Shop(), saga(steps=[A])
    gate = shop.hold("a")
    environment = (await site.run(order, shop)).environment
    inbox = environment.database.inbox(environment.namespace)
    overtaken, alone = [await site.client.start(order, Order(n=n), id=str(n)) for n in (1, 2)]
    await until(lambda: len(shop.calls) == 2)
    keys = [key for (key,) in await site.sql("SELECT key FROM sagaflow.inbox")]
    (key,) = [key_of(record.parked) for record, _ in await inbox.read(keys) if record.parked.id == "1"]
    await site.sql("DELETE FROM sagaflow.inbox")
    done = Record(revision=1, round=1, claim="another worker", outcome=Outcome.DONE, result={"n": 7})
    await inbox.write([Write(key, A.contract, done, environment.clock())])
    gate.set()
    assert [(await handle.wait(20))[A].n for handle in (overtaken, alone)] == [7, 2]
    assert [record.outcome for record, _ in await inbox.read(keys)] == ["done", "done"]


DAMAGE = {
    "no-journal": "DELETE FROM sagaflow.journal WHERE uid = 'no-journal'",
    "no-step": "DELETE FROM sagaflow.journal WHERE uid = 'no-step' AND revision = 2",
    "bad-head": "UPDATE sagaflow.runs SET head = '{' WHERE uid = 'bad-head'",
    "bad-entry": "UPDATE sagaflow.journal SET entry = '{' WHERE uid = 'bad-entry'",
}


async def test_damaged_runs_are_listed_explained_and_abandoned(site, tmp_path, logs):
    order, environment = three_steps(), await opened(site)
    store = environment.database.runs(environment.namespace)
    for id in ("whole", *DAMAGE):
        start = Start(saga="order", id=id, input={})
        first = rules.apply({"order": {1: order}}, None, [start], environment.clock(), id)
        second = rules.apply(
            {"order": {1: order}}, first.run, [reply_to(first.messages[0], "done")], environment.clock(), id
        )
        for one in (first, second):
            await store.save([Change(one.run, one.entry)])
    await site.sql(";".join(DAMAGE.values()))
    await site.run(order)
    terminal = site.stack.enter_context(Deployment(tmp_path, site.settings.broker_url, site.settings.database_url))

    async def cli(*arguments):
        return await asyncio.to_thread(terminal.cli, *arguments, env={"SAGAFLOW_NAMESPACE": environment.namespace})

    async def listed():
        return {run["id"]: (run["status"], bool(run["flags"])) for run in (await cli("list", "--json")).json()}

    assert await listed() == {"whole": ("running", False), **dict.fromkeys(DAMAGE, ("running", True))}
    assert [version.problems for version in await check_deploy(store, App(sagas=[order]))] == [[]]
    shown = (await cli("show", "no-journal")).stdout
    assert "is damaged: its journal lacks the start" in shown and "sagaflow abandon" in shown
    assert_refusal(await cli("cancel", "no-step"), Exit.REFUSED, "is damaged: its journal lacks step", "abandon it")
    with pytest.raises(Refused, match="is damaged"):
        await site.client.handle(order, "bad-head").status()

    web = await visitor(site, authenticate=lambda request: "ada")
    assert [(await look(web, path)).code for path in ("/", "/runs")] == [200, 200]
    pages = [await look(web, "/run", id=id) for id in DAMAGE]
    assert all("is damaged" in page.text for page in pages)
    assert "abandoned" in (await pages[0].press(web, "Abandon")).text
    assert (await cli("abandon", "no-step")).code == 0
    assert (await cli("abandon", "--status", "running", "--yes", "--json")).json()["applied"] == 3
    assert await listed() == {"whole": ("abandoned", False), **dict.fromkeys(DAMAGE, ("abandoned", True))}
    assert "any effect may stand" in (await cli("show", "no-step")).stdout
