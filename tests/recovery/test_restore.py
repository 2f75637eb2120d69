"""The orchestrators' database is restored from a real dump, while the participants keep theirs."""

import asyncio
import json

import pytest

from sagaflow import NotFound, Refused, Saga
from sagaflow.ops.metrics import NamespaceCollector
from sagaflow.process.exit_codes import Exit
from sagaflow.worker import inquiries
from tests.cli.support import assert_refusal
from tests.recovery.support import approval, approved
from tests.site import FAST, A, B, C, Order, Shop, always, blank, saga, until

WHOLE, UNDONE = ["a", "b", "c"], ["a", "-a"]


async def test_decisions_taken_the_other_way_and_repeated_starts_contradict_no_effect(split, caplog, monkeypatch):
    monkeypatch.setattr(inquiries, "PAGE", 2)
    order, client = approved(), split.client
    orchestrator = await split.site.run(order)
    await split.shop_site.work(split.shop)
    before = {id: await client.start(order, Order(), id=id) for id in ("yes", "no", "untouched")}
    await split.until_waiting(*before)
    await split.dump()
    later = await client.start(order, Order(n=5), id="later")
    for handle, verdict in ((before["yes"], True), (before["no"], False), (later, True)):
        await handle.signal(approval, verdict)
        await handle.wait(20)
    await orchestrator.stop()
    await split.restore()

    assert await split.history_check() == [(False, 'No orchestrator has asked about saga "order" yet. Start one.')]
    await split.site.run(order)
    await client.handle(order, "yes").signal(approval, False)
    await client.handle(order, "no").signal(approval, True)
    assert "the database may have gone back in time" in caplog.text
    assert await split.codes() == {"yes": "rewound", "no": "rewound", "untouched": "running", "later": "lost"}
    assert "stopped 3 runs. Run `sagaflow recover`" in (await split.history_check())[0][1]
    with pytest.raises(Refused, match="Repeat its start"):
        await client.handle(order, "later").cancel()
    shown = (await split.cli("show", "later")).stdout
    assert "lost this run" in shown and 'step "shop.c" was answered done' in shown
    assert (await split.cli("check", "tests.recovery.support:app")).code == 0
    assert (await (await client.start(order, Order(n=5), id="later", labels={"a": "b"})).wait(20)).status == "stopped"

    codes = await split.codes()
    dry = await split.cli("recover", "--dry-run")
    assert "3 runs: would be set going" in dry.stderr and 'the compensation of step "shop.a"' in dry.stdout
    assert_refusal(await split.cli("recover"), Exit.INVALID, "set 3 runs going", "--yes")
    assert await split.codes() == codes

    done = (await split.cli("recover", "--yes", "--json")).json()
    assert (done["level"], [run["id"] for run in done["stopped"]]) == (1, ["yes", "later"])
    await split.until_codes({"yes": "diverged", "no": "compensated", "untouched": "running", "later": "diverged"})
    for id in ("yes", "later", "untouched"):
        await client.handle(order, id).signal(approval, True)
    assert (await split.cli("retry", "--reason", "unknown", "--yes")).code == 0
    await split.until_codes({"yes": "completed", "no": "compensated", "untouched": "completed", "later": "completed"})
    assert [await split.effects(id) for id in ("yes", "no", "untouched", "later")] == [WHOLE, UNDONE, WHOLE, WHOLE]
    assert [run["id"] for run in (await split.cli("list", "--label", "a=b", "--json")).json()] == ["later"]
    assert (await split.history_check())[0][0]


async def test_runs_are_held_until_the_participant_is_back_and_its_queued_commands_of_lost_runs_are_refused(split):
    order, client = saga(), split.client
    await split.site.run(order)
    await (await split.shop_site.work(split.shop)).stop()
    await client.start(order, Order(), id="kept")
    await split.dump()
    await client.start(order, Order(), id="lost")
    await until(lambda: split.site.depth(split.site.topology.commands("shop.a", False)))
    await split.restore()  # The orchestrator stays up.

    repeat = await client.start(order, Order(), id="lost")
    assert not repeat.recorded and await split.codes() == {"kept": "running"}
    waited = await split.cli("recover", "--yes", "--timeout", "0.3")
    assert_refusal(waited, Exit.TIMEOUT, 'Start a worker for "shop"', "--without shop")
    metrics = await asyncio.to_thread(NamespaceCollector(split.site.settings).collect)
    samples = {sample.name: (sample.labels, sample.value) for family in metrics for sample in family.samples}
    assert samples["sagaflow_saga_held"] == ({"saga": "order"}, 1) and "sagaflow_rewound_to_seconds" in samples

    # The lost run's command is in its handler when the fence is set, and so must not commit.
    gate = split.shop.hold("a")
    await split.shop_site.work(split.shop)
    await until(lambda: split.shop_site.sql("SELECT 1 FROM sagaflow.fences"))
    gate.set()
    await split.until_codes({"kept": "completed", "lost": "completed"})
    assert [await split.effects(id) for id in ("kept", "lost")] == [WHOLE, WHOLE]


async def test_parent_is_behind_if_only_its_lost_children_have_evidence(split):
    leaf = blank("leaf").step(B).step(C)
    middle = Saga("middle", Order, retry=FAST).each(leaf, lambda run: [Order(n=1), Order(n=2)])
    parent = blank("parent").step(A).wait(approval).step(middle)
    orchestrator = await split.site.run(parent, middle, leaf)
    await split.shop_site.work(split.shop)
    handle = await split.client.start(parent, Order(), id="p")
    await split.until_waiting("p")
    await split.dump()
    await handle.signal(approval, True)
    await handle.wait(20)
    await orchestrator.stop()
    await split.restore()

    await split.site.run(parent, middle, leaf)
    handle = split.client.handle(parent, "p")
    await handle.signal(approval, True)
    assert sorted((await split.codes()).values()) == ["lost", "lost", "lost", "rewound"]
    await handle.cancel()
    await split.until_codes(dict.fromkeys(await split.codes(), "compensated"))
    assert sorted(await split.effects()) == sorted(["a", "-a", *["b", "c", "-c", "-b"] * 2])


async def test_command_to_a_child_from_the_lost_history_is_dropped(split):
    child = blank("child").step(B)
    parent = blank("parent").step(A).wait(approval, require=lambda yes: yes).step(child)
    orchestrator = await split.site.run(parent)
    await split.shop_site.work(split.shop)
    handle = await split.client.start(parent, Order(), id="p")
    await split.until_waiting("p")
    await split.dump()
    route, channel = split.site.topology.requests("child"), await split.site.channel()
    tap = await channel.declare_queue(exclusive=True)
    await tap.bind(route.exchange, route.key)
    gate = split.shop.hold("b")
    await handle.signal(approval, True)
    copy = await until(lambda: tap.get(no_ack=True, fail=False))
    await orchestrator.stop()
    await split.restore()

    await split.site.publish(route, copy.body)  # As if it had still been in its queue.
    await split.site.run(parent)
    await split.client.handle(parent, "p").signal(approval, False)
    gate.set()
    with pytest.raises(NotFound):  # This question is behind the command in the child's queue.
        await split.client.handle(child, json.loads(copy.body)["id"]).status()
    await split.until_codes({"p": "compensated"})
    assert await split.effects() == UNDONE


async def test_choreographed_runs_are_recorded_again_from_their_hops(split):
    order = saga(mode="choreographed")
    orchestrator = await split.site.run(order)
    await split.shop_site.work(order, split.shop)
    await split.dump()
    split.shop.on["c"] = lambda cmd, ctx: always()(cmd, ctx) if cmd.n else None
    for n in (0, 1):
        await split.site.record_of(await split.client.start(order, Order(n=n), id=str(n)))
    await orchestrator.stop()
    await split.restore()

    await split.site.run(order)
    await split.until_codes({"0": "completed", "1": "compensated"})


async def test_participant_that_cannot_list_its_work_holds_the_saga_until_a_person_goes_on_without_it(split):
    order = saga()
    orchestrator = await split.site.run(order)
    await split.shop_site.work(split.shop)
    await split.dump()
    await split.site.finish(order)
    await orchestrator.stop()
    await split.restore()
    # The release before does not name a record's run.
    await split.shop_site.sql("UPDATE sagaflow.inbox SET record = (record::jsonb - 'saga' - 'run_id')::text")

    await split.site.run(order)
    assert_refusal(await split.cli("recover", "--yes"), Exit.TIMEOUT, '"shop" cannot list what it did')
    assert (await split.cli("recover", "--yes", "--without", "shop")).code == 0
    assert (await split.site.finish(order)).status == "completed"
    assert "go on without knowing what shop did" in (await split.cli("audit")).stdout


async def test_since_finds_what_a_restore_that_left_no_sign_has_lost(split):
    order = saga()
    await split.site.run(order)
    await split.shop_site.work(split.shop)
    await split.site.finish(order, id="gone")
    await split.site.sql("DELETE FROM sagaflow.runs; DELETE FROM sagaflow.journal")
    assert "no sign of having gone back" in (await split.cli("recover")).stderr

    assert "1 run: lost altogether" in (await split.cli("recover", "--since", "1h", "--yes")).stderr
    await split.client.start(order, Order(), id="gone")
    assert "1 run: brought level" in (await split.cli("recover", "--yes")).stderr
    await split.until_codes({"gone": "completed"})
    assert await split.effects() == WHOLE


async def test_worker_whose_own_database_is_restored_says_what_cannot_be_known(split, caplog):
    worker = await split.site.work(Shop())
    await until(lambda: split.site.sql("SELECT 1 FROM sagaflow.eras"))
    await split.dump()
    await worker.stop()
    await split.restore()
    await split.site.work(Shop())
    await until(lambda: "the inbox's database may have gone back in time" in caplog.text)
    ((is_ok, text),) = await split.history_check()
    assert not is_ok and "Nobody can be asked" in text
